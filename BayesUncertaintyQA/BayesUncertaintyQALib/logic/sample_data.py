"""The synthetic pelvis, for a first try and for the tests."""

from dataclasses import replace
from typing import Any

from bayesqa.demo.phantom import draw_phantom
from BayesUncertaintyQALib.logic import views
from BayesUncertaintyQALib.logic.framing import compute_percentile_window
from BayesUncertaintyQALib.logic.segments import add_segmentation
from BayesUncertaintyQALib.logic.volumes import Node, add_scan

_REFERENCE_COLOR = (80, 220, 120)


def add_phantom(scene: Any) -> Node:
    """Returns the scan. Its true gland comes with it, hidden, to use as a reference."""
    scan, gland = draw_phantom()
    volume = add_scan(scene, scan)
    reference = add_segmentation(volume, f"{volume.GetName()} truth", [replace(gland, color=_REFERENCE_COLOR)])
    reference.SetDisplayVisibility(False)
    views.set_window(volume, compute_percentile_window(scan.voxels))
    views.show_layers(volume)
    views.fit_views_to_node(volume, volume, scale=1)
    return volume
