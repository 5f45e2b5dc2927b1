"""Segment Editor's settings for structures that overlap, as those in radiotherapy do."""

from typing import Any

import slicer

from BayesUncertaintyQALib.logic.volumes import Node

SEGMENT_EDITOR_MODULE = "SegmentEditor"


def allow_overlap(scene: Any, singleton_tag: str = SEGMENT_EDITOR_MODULE) -> Node:
    """Return the editor settings node with `singleton_tag`, set so that painting a segment changes no other.

    Slicer's default removes the painted voxels from all other segments, such as the body outline.
    """
    settings = scene.GetSingletonNode(singleton_tag, "vtkMRMLSegmentEditorNode")
    if not settings:
        settings = slicer.vtkMRMLSegmentEditorNode()
        settings.SetSingletonTag(singleton_tag)
        # The Segment Editor module's node is saved, so a scene is safe to edit without this extension too.
        settings.SetSaveWithScene(singleton_tag == SEGMENT_EDITOR_MODULE)
        settings = scene.AddNode(settings)
    settings.SetOverwriteMode(settings.OverwriteNone)
    return settings
