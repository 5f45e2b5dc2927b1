"""The panel shows the open case's own scan and current values, and records only what the reviewer did."""

from dataclasses import replace

import numpy as np
import slicer

from bayesqa.core.contour import Contour
from bayesqa.core.storage import read_json
from bayesqa.demo.phantom import draw_phantom
from BayesUncertaintyQALib.logic.segments import add_segment
from BayesUncertaintyQALib.logic.volumes import add_scan, get_volume_grid
from BayesUncertaintyQALib.selftest.driver import PanelDriver


def run_test(driver: PanelDriver) -> None:
    driver.open_phantom_case()
    _check_other_scan_is_not_reviewed(driver)
    _check_undo_updates_scores_and_surface(driver)
    _check_shortcuts_do_not_type(driver)
    _check_approval_and_decisions(driver)
    _check_segment_editor_keeps_other_segments(driver)


def _check_other_scan_is_not_reviewed(driver: PanelDriver) -> None:
    case = driver.case
    view = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceCompositeNode()
    other_scan = add_scan(slicer.mrmlScene, replace(draw_phantom(1)[0], name="other patient"))
    for key in "NK":
        slicer.util.setSliceViewerLayers(background=other_scan)
        driver.wait_until_idle()
        assert not case.segmentation.GetDisplayVisibility()
        driver.press_key(key)
        assert view.GetBackgroundVolumeID() == case.scan.GetID()
        assert case.segmentation.GetDisplayVisibility()
    assert not driver.findings.review.marks, "A finding was decided while another scan was shown."


def _check_undo_updates_scores_and_surface(driver: PanelDriver) -> None:
    driver.select_reference(slicer.util.getNode("synthetic-pelvis truth"))

    def get_values() -> tuple[float, float]:
        points = slicer.util.arrayFromModelPoints(driver.case.get_node("surface"))
        reference = driver.review.reference.comparison
        assert reference
        return reference.get_score_rows()["prostate"]["dice"], float(points.sum())

    expected = get_values()
    driver.fix_first_finding()
    assert all(value != before for value, before in zip(get_values(), expected, strict=True))
    driver.press_key("Ctrl+Z")
    assert np.allclose(get_values(), expected, rtol=1e-9)


def _check_shortcuts_do_not_type(driver: PanelDriver) -> None:
    """After Enter or a move to another finding, the comment field no longer receives the keys."""
    field, first = driver.structures.comment_field, driver.findings.finding
    driver.select_tab(driver.structures)
    field.setFocus()
    driver.press_key("Return")
    driver.press_key("N")
    assert driver.findings.finding != first
    assert (field.text, driver.review.finish.reviewer) == ("", "Self-test")


def _check_approval_and_decisions(driver: PanelDriver) -> None:
    finish = driver.review.finish

    def is_recorded_as_approved() -> bool:
        finish.save_segmentation(driver.directory / "gland.seg.nrrd")
        return bool(read_json(driver.directory / "gland.review.json")["contours"][0]["approved"])

    driver.press_key("X")
    assert not driver.findings.review.marks, "An unedited contour was marked as fixed."
    driver.mark_remaining_findings()
    assert not is_recorded_as_approved()
    driver.click_button(finish.approve_button)
    assert is_recorded_as_approved()
    driver.fix_first_finding()
    assert not finish.approve_button.checked
    assert not is_recorded_as_approved()


def _check_segment_editor_keeps_other_segments(driver: PanelDriver) -> None:
    case, grid = driver.case, get_volume_grid(driver.case.scan)
    body_id = add_segment(case.segmentation, Contour("BODY", np.ones(grid.shape, bool), grid))
    before = driver.export_mask()
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(case.segmentation)
    editor.setSourceVolumeNode(case.scan)
    editor.setCurrentSegmentID(case.segment_ids["prostate"])
    editor.setActiveEffectByName("Paint")
    driver.drag_brush()
    editor.setActiveEffect(None)
    slicer.util.selectModule("BayesUncertaintyQA")
    driver.wait_until_idle()
    assert driver.export_mask().sum() > before.sum()
    assert slicer.util.arrayFromSegmentBinaryLabelmap(case.segmentation, body_id, case.scan).all()
