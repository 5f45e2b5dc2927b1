"""One scan's result and review. All of it lives in the scene's nodes, so a saved scene reopens without inference."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import slicer
from scipy import ndimage

from bayesqa.core import schema
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import FIRST_VOXEL, Grid
from bayesqa.core.result_summary import ResultSummary
from bayesqa.core.structure import Structure
from bayesqa.terminology.matching import deduplicate_names
from bayesqa.terminology.structures import create_structure
from bayesqa.worker.display_result import MEASURES, DisplayResult
from BayesUncertaintyQALib.logic.color_tables import add_table
from BayesUncertaintyQALib.logic.editor_settings import allow_overlap
from BayesUncertaintyQALib.logic.segments import (
    LABELMAP,
    add_segmentation,
    read_contours,
    set_segment_terminology,
    transform_contour,
)
from BayesUncertaintyQALib.logic.volumes import (
    HELPER,
    MODULE,
    Node,
    add_node,
    get_study_item,
    get_volume_grid,
    get_volume_voxels,
    has_voxels,
    list_nodes,
    remove_node,
    set_voxels,
)

FORMAT_VERSION = 2
_FIX_VALUES = 4
"""The findings layer holds `rank * _FIX_VALUES + fixes`."""


class JsonNodeParameter:
    """An attribute stored as JSON in the parameter `key` of the owner's node. Saved scenes depend on `key`."""

    def __init__(self, key: str, default: Any = None) -> None:
        self._key = key
        self._default = json.dumps(default)

    def __get__(self, holder: Any, owner: type) -> Any:
        return json.loads(holder.node.GetParameter(self._key) or self._default)

    def __set__(self, holder: Any, value: Any) -> None:
        holder.node.SetParameter(self._key, json.dumps(value, default=lambda number: number.tolist()))


class SceneCase:
    format_version = JsonNodeParameter("format_version", 0)
    stored_summary = JsonNodeParameter("stored_summary")
    initial_grids = JsonNodeParameter("first_grids")
    """The scan's and the layers' grids when the case was made, since hardening a transform moves them."""
    segment_ids = JsonNodeParameter("segment_ids")
    """By a structure's name, as the findings give it."""
    origin = JsonNodeParameter("origin", {})
    """For a case that came from files: where they are."""

    def __init__(self, node: Node) -> None:
        self.node, self.scene = node, node.GetScene()
        self._cache: dict[str, tuple[Any, Any]] = {}
        # Nodes that are not saved get no reference: in a reopened scene their IDs could name any other node.
        self._transient_nodes: dict[str, Node] = {}

    @classmethod
    def list_in_scene(cls, scene: Any) -> list["SceneCase"]:
        nodes = list_nodes(scene, "vtkMRMLScriptedModuleNode")
        return [cls(node) for node in nodes if node.GetAttribute(f"{MODULE}.case")]

    @classmethod
    def create_from_result(cls, scan: Node, display_result: DisplayResult, name: str = "") -> "SceneCase":
        """Add `display_result` to the scene of `scan` as new nodes, so that no edited contour is overwritten."""
        summary = display_result.summary
        segmentation = add_segmentation(scan, name or f"{scan.GetName()} {summary.card.name}", display_result.contours)
        case = cls(scan.GetScene().AddNewNodeByClass("vtkMRMLScriptedModuleNode", f"{segmentation.GetName()} review"))
        case.node.SetNodeReferenceID("scan", scan.GetID())
        case.node.SetNodeReferenceID("segmentation", segmentation.GetID())
        ids = segmentation.GetSegmentation().GetSegmentIDs()
        case.format_version, case.stored_summary = FORMAT_VERSION, summary.to_json()
        case.initial_grids = {
            "scan": schema.GRID.to_json(get_volume_grid(scan)),
            "layers": schema.GRID.to_json(display_result.grid),
        }
        case.segment_ids = {name: ids[index] for name, index in display_result.contour_indices.items()}
        with slicer.util.NodeModify(segmentation):
            for structure in summary.card.structures:
                if segment := case.get_segment(structure.name):
                    set_segment_terminology(segment, structure)
        case._store_original()
        allow_overlap(case.scene)
        table = case.add_helper_node("colours", add_table(case.scene, f"{case.name} colours"))
        for key, levels in display_result.levels.items():
            case.add_layer(key, levels, display_result.grid, table)
        packed = display_result.finding_ranks.astype(np.uint16) * _FIX_VALUES + display_result.fixes
        case.add_layer("findings", packed, display_result.grid)
        if display_result.probability_levels is not None:
            case.add_layer("probability_levels", display_result.probability_levels, display_result.grid)
        if display_result.opinions:
            opinions = add_segmentation(scan, f"{case.name} second opinions", display_result.opinions)
            opinions.GetDisplayNode().SetVisibility(False)
            case.add_helper_node("opinions", opinions)
        case.node.SetAttribute("ModuleName", MODULE)
        case.node.SetAttribute(f"{MODULE}.case", "1")
        return case

    def get_node(self, role: str) -> Node:
        node = self._transient_nodes.get(role) or self.node.GetNodeReference(role)
        return node if node and node.GetScene() else None

    @property
    def scan(self) -> Node:
        return self.get_node("scan")

    @property
    def segmentation(self) -> Node:
        return self.get_node("segmentation")

    @property
    def name(self) -> str:
        return self.segmentation.GetName()

    @property
    def is_newer(self) -> bool:
        return self.format_version > FORMAT_VERSION

    @property
    def has_required_nodes(self) -> bool:
        """False once the user has deleted one of the case's nodes."""
        volumes = ("scan", "findings", *MEASURES)
        return (
            bool(self.node.GetScene())
            and all(self.get_node(role) for role in ("segmentation", "original", "colours"))
            and all(has_voxels(self.get_node(role)) for role in volumes)
        )

    @property
    def has_initial_geometry(self) -> bool:
        """False once a transform has been hardened on the scan."""
        return bool(np.allclose(get_volume_grid(self.scan).affine, self.get_initial_grid("scan").affine, atol=1e-3))

    @cached_property
    def summary(self) -> ResultSummary:
        return ResultSummary.from_json(self.stored_summary)

    @property
    def frame(self) -> Node:
        """One of the layers. Hardening a transform can leave the scan or the contours in another frame."""
        return self.get_node("findings")

    @property
    def grid(self) -> Grid:
        return get_volume_grid(self.frame)

    @property
    def scan_grid(self) -> Grid:
        """In the layers' frame."""
        has_same_parent = self.scan.GetParentTransformNode() is self.frame.GetParentTransformNode()
        return get_volume_grid(self.scan) if has_same_parent else self.get_initial_grid("scan")

    def get_initial_grid(self, role: str) -> Grid:
        return schema.GRID.from_json(Grid, self.initial_grids[role])

    def get_levels(self, measure: str) -> np.ndarray:
        return get_volume_voxels(self.get_node(measure))

    def get_finding_voxels(self, rank: int, fix: int = 0, min_level: int | None = None) -> Contour:
        """Return a finding in the segmentation's frame, or its part with the bits `fix` or from `min_level` on."""
        layer = get_volume_voxels(self.frame)
        state = self.frame.GetImageData().GetMTime()
        boxes = self._get_cached(
            "boxes", state, lambda: ndimage.find_objects(layer // _FIX_VALUES, len(self.summary.findings))
        )
        box = boxes[rank - 1] or FIRST_VOXEL
        inside = (layer[box] // _FIX_VALUES == rank) & (layer[box] & fix == fix)
        if min_level is not None:
            inside &= self.get_levels("probability_levels")[box] >= min_level
        return transform_contour(
            Contour(f"Finding {rank}", inside, self.grid.crop_to_box(box)), self.frame, self.segmentation
        )

    def get_segment(self, structure: str) -> Node:
        """None if the structure has no contour, or the user deleted it."""
        return self.segmentation.GetSegmentation().GetSegment(self.segment_ids.get(structure, ""))

    def get_contour(self, structure: str) -> Contour | None:
        """Return the contour with its edits, in the segmentation's frame."""
        return self.get_segment_contour(self.segment_ids.get(structure, ""))

    def get_original_contour(self, structure: str) -> Contour | None:
        """Return the contour as it was before the review, in the segmentation's frame."""
        return self.get_segment_contour(self.segment_ids.get(structure, ""), "original")

    def get_segment_contour(self, segment_id: str, role: str = "segmentation") -> Contour | None:
        """Return a segment of the node with `role` in the segmentation's frame, or None if there is no such segment."""
        node = self.get_node(role)
        if not node.GetSegmentation().GetSegment(segment_id):
            return None
        return transform_contour(self._read_segment(role, segment_id), node, self.segmentation)

    def get_opinion(self, structure: str) -> Contour | None:
        """Return the second opinion's outline of `structure`, in the segmentation's frame."""
        node = self.get_node("opinions")
        return node and self.get_segment_contour(
            node.GetSegmentation().GetSegmentIdBySegmentName(structure), "opinions"
        )

    def get_edit_state(self) -> list[tuple[Any, ...]]:
        """Return a value that changes with the segments' names and voxels, but not with their status or color."""
        segmentation = self.segmentation.GetSegmentation()
        segments = map(segmentation.GetSegment, segmentation.GetSegmentIDs())
        pairs = ((segment, segment.GetRepresentation(LABELMAP)) for segment in segments)
        return [(segment.GetName(), segment.GetLabelValue(), image and image.GetMTime()) for segment, image in pairs]

    @cached_property
    def structures(self) -> list[Structure]:
        """The predictor's structures, followed by those of the other contours."""
        known = {structure.name: structure for structure in self.summary.card.structures}
        return [*known.values(), *(create_structure(name, -1) for name in self.segment_ids if name not in known)]

    def get_structure_contours(self) -> list[Contour | None]:
        """Return the contour of each of `structures`, in the layers' frame."""
        contours = (self.get_contour(structure.name) for structure in self.structures)
        return [contour and transform_contour(contour, self.segmentation, self.frame) for contour in contours]

    def get_contours(self, role: str = "segmentation") -> list[Contour]:
        """Return every segment under a unique name. The `role` "original" gives them as they were before the review."""
        return list(self.get_contours_by_id(role).values())

    def get_contours_by_id(self, role: str = "segmentation") -> dict[str, Contour]:
        """Return `get_contours` by segment ID."""
        node = self.get_node(role)
        segment_ids = node.GetSegmentation().GetSegmentIDs()
        contours = [transform_contour(self._read_segment(role, key), node, self.scan) for key in segment_ids]
        return dict(zip(segment_ids, deduplicate_names(contours), strict=True))

    def get_display_result(self) -> DisplayResult:
        """Return the result that the case was created from, without the edits."""
        originals = read_contours(self.get_node("original"), self.frame)
        contour_indices = {name: list(originals).index(key) for name, key in self.segment_ids.items()}
        ranks, fixes = np.divmod(get_volume_voxels(self.frame), _FIX_VALUES)
        opinions = read_contours(node, self.frame) if (node := self.get_node("opinions")) else {}
        levels = {key: self.get_levels(key) for key in MEASURES}
        return DisplayResult(
            self.summary,
            self.grid,
            levels,
            ranks,
            fixes,
            list(originals.values()),
            contour_indices,
            opinions=list(opinions.values()),
        )

    def add_layer(self, role: str, values: np.ndarray, grid: Grid, table: Node = None) -> Node:
        layer = add_node(self.scene, "vtkMRMLLabelMapVolumeNode", f"{self.name} {role.replace('_', ' ')}")
        set_voxels(layer, values, grid)
        layer.CreateDefaultDisplayNodes()
        if table:
            layer.GetDisplayNode().SetAndObserveColorNodeID(table.GetID())
        return self.add_helper_node(role, layer)

    def add_helper_node(self, role: str, node: Node) -> Node:
        """Make a node one of the case's helpers. They share a subject hierarchy folder, and are removed with it."""
        parent = (self.frame or self.scan).GetTransformNodeID()
        node.SetAttribute(HELPER, "1")
        if node.GetSaveWithScene():
            self.node.SetNodeReferenceID(role, node.GetID())
            self.node.AddNodeReferenceID("helper", node.GetID())
        else:
            self._transient_nodes[role] = node
        if node.IsA("vtkMRMLTransformableNode"):
            node.SetAndObserveTransformNodeID(parent)
        if not node.GetHideFromEditors():
            hierarchy = self.scene.GetSubjectHierarchyNode()
            hierarchy_item = self._get_hierarchy_item()
            if not hierarchy_item:
                hierarchy_item = hierarchy.CreateFolderItem(get_study_item(self.scan), f"{self.name} layers")
                hierarchy.SetItemAttribute(hierarchy_item, HELPER, "1")
                hierarchy.SetItemExpanded(hierarchy_item, False)
            hierarchy.SetItemParent(
                hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy_item, node), hierarchy_item
            )
        return node

    def sync_parent_transform(self) -> None:
        """When the scan is put under another transform, all that was in its frame goes with it."""
        previous_transform_id = self.frame.GetTransformNodeID()
        if self.has_initial_geometry and self.scan.GetTransformNodeID() != previous_transform_id:
            for node in (self.segmentation, *self._get_helper_nodes()):
                if node.IsA("vtkMRMLTransformableNode") and node.GetTransformNodeID() == previous_transform_id:
                    node.SetAndObserveTransformNodeID(self.scan.GetTransformNodeID())

    def remove_transient_nodes(self) -> None:
        while self._transient_nodes:
            remove_node(self._transient_nodes.popitem()[1])

    def remove_nodes(self) -> None:
        """Remove the case's nodes, except the scan and the segmentation."""
        hierarchy, hierarchy_item = self.scene.GetSubjectHierarchyNode(), self._get_hierarchy_item()
        for node in (*self._get_helper_nodes(), self.node):
            remove_node(node)
        if hierarchy_item and not hierarchy.GetNumberOfItemChildren(hierarchy_item):
            hierarchy.RemoveItem(hierarchy_item)

    def _read_segment(self, role: str, segment_id: str) -> Contour:
        """In its node's own frame. It is read again only after a change."""
        node = self.get_node(role)
        segment = node.GetSegmentation().GetSegment(segment_id)
        image = segment.GetRepresentation(LABELMAP)
        state = (image and image.GetMTime(), segment.GetMTime())
        return self._get_cached(
            f"{role}/{segment_id}", state, lambda: read_contours(node, node, [segment_id])[segment_id]
        )

    def _get_cached(self, key: str, state: Any, compute: Callable[[], Any]) -> Any:
        if key not in self._cache or self._cache[key][0] != state:
            self._cache[key] = state, compute()
        return self._cache[key][1]

    def _get_helper_nodes(self) -> list[Node]:
        count = self.node.GetNumberOfNodeReferences("helper")
        nodes = (*(self.node.GetNthNodeReference("helper", n) for n in range(count)), *self._transient_nodes.values())
        return [node for node in nodes if node and node.GetScene() and node.GetAttribute(HELPER)]

    def _get_hierarchy_item(self) -> int:
        hierarchy = self.scene.GetSubjectHierarchyNode()
        items = filter(None, map(hierarchy.GetItemByDataNode, self._get_helper_nodes()))
        return next((p for p in map(hierarchy.GetItemParent, items) if hierarchy.GetItemAttribute(p, HELPER)), 0)

    def _store_original(self) -> None:
        original = add_segmentation(self.scan, f"{self.name} before review", [])
        original.GetDisplayNode().SetVisibility(False)
        with slicer.util.NodeModify(original):
            original.GetSegmentation().DeepCopy(self.segmentation.GetSegmentation())
        self.add_helper_node("original", original)
