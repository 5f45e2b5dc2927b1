"""From a scan to a reviewed contour, and through a saved scene."""

from pathlib import Path

import numpy as np
import slicer

from bayesqa.core.storage import read_json
from bayesqa.demo.phantom import draw_phantom
from bayesqa.imaging.read_contours import read_contours
from bayesqa.metrics.overlap import compute_dice
from BayesUncertaintyQALib.logic.volumes import MODULE, get_volume_voxels
from BayesUncertaintyQALib.selftest.driver import PanelDriver


def run_test(driver: PanelDriver) -> None:
    _check_segmentation(driver)
    slicer.mrmlScene.Clear()
    driver.open_phantom_case()
    _check_threshold(driver)
    _check_fix_and_undo(driver)
    _check_manual_edit(driver)
    _add_second_case(driver)
    _save_and_reopen(driver)


def _check_segmentation(driver: PanelDriver) -> None:
    assert not driver.start.run_button.enabled
    (sample,) = slicer.modules.sampleDataSources["Bayes Uncertainty QA"]
    assert Path(sample.thumbnailFileName).is_file()
    sample.customDownloader(sample)
    driver.wait_until_idle()
    driver.select_item(driver.start.options.device, "cpu")
    driver.start.options.sensitivity.value = 0.9
    driver.check_layout("start-segment")
    driver.start_run(wait=False)
    runner = driver.panel.runner
    driver.wait_until(lambda: not runner.run or runner.run.preview)
    assert runner.run, f"No first contour came before the result. {driver.message}"
    driver.wait_until_idle()
    assert compute_dice(driver.export_mask(), driver.resample_to_scan(draw_phantom()[1])) > 0.7
    assert "SCT^41216001^Prostate" in driver.case.get_segment("prostate").GetTerminology()
    assert "CPU" in driver.start.device_label.text
    assert driver.label_layer is driver.case.get_node("risk")
    assert driver.case.get_node("surface").GetPolyData().GetNumberOfPoints()
    assert driver.structures.tree.topLevelItem(0).childCount() == len(driver.case.summary.findings)
    assert driver.case.summary.run["sensitivity"] == 0.9
    driver.check_layout("review")
    scripted = slicer.util.getModuleWidget(MODULE).logic.segment(driver.case.scan, "prostate-mr")
    assert compute_dice(driver.resample_to_scan(scripted.get_contour("prostate")), driver.export_mask()) > 0.99


def _check_threshold(driver: PanelDriver) -> None:
    overlay = driver.review.overlay
    driver.select_tab(overlay)
    driver.check_layout("display")
    driver.select_item(overlay.measure, "entropy")
    layer = driver.label_layer
    modification_time = layer.GetImageData().GetMTime()
    overlay.threshold.value = 42
    table = layer.GetDisplayNode().GetColorNode()
    assert [table.GetLookupTable().GetTableValue(level)[3] for level in (42, 43)] == [0, 1]
    assert layer is driver.case.get_node("entropy")
    assert layer.GetImageData().GetMTime() == modification_time
    assert (
        f"{np.count_nonzero(get_volume_voxels(layer) > 42) * driver.case.grid.voxel_ml:.1f} ml" in overlay.caption.text
    )
    driver.wait_until_idle()
    surface = driver.case.get_node("surface_colours").GetLookupTable()
    assert surface.GetTableValue(0) == surface.GetTableValue(42) != surface.GetTableValue(43)
    level = int(get_volume_voxels(layer).max())
    index = [int(n) for n in np.argwhere(get_volume_voxels(layer) == level)[0][::-1]]
    assert slicer.modules.DataProbeInstance.infoWidget.getPixelString(layer, index).startswith(
        f"{level - 1} to {level}%"
    )


def _check_fix_and_undo(driver: PanelDriver) -> None:
    findings, before = driver.findings, driver.export_mask()
    driver.select_tab(driver.structures)
    driver.press_key("N")
    assert findings.finding
    assert findings.finding.rank == 2
    assert np.allclose(driver.view_center * [-1, -1, 1], findings.finding.centre_lps, atol=0.1)
    driver.press_key("P")
    driver.fix_first_finding()
    fixed, changed = findings.finding, driver.export_mask() != before
    assert fixed
    assert changed.any()
    assert not changed[~driver.finding_mask].any()
    driver.press_key("N")
    driver.press_key("L")
    assert sorted(findings.review.marks.values()) == ["fixed", "flagged"]
    driver.press_key("Ctrl+Z")
    assert findings.review.marks == {fixed.rank: "fixed"}
    driver.press_key("Ctrl+Z")
    assert np.array_equal(driver.export_mask(), before)
    assert not findings.review.marks


def _check_manual_edit(driver: PanelDriver) -> None:
    before = driver.export_mask()
    driver.press_key("E")
    section = driver.findings.editor
    assert section.title.text == "Editing prostate"
    assert driver.label_layer is driver.case.get_node("entropy")
    driver.press_key("Escape")
    driver.press_key("1")
    assert section.editor.activeEffect().name == "Paint"
    driver.drag_brush()
    painted = driver.export_mask()
    assert painted.sum() > before.sum()
    driver.check_layout("edit")
    for key, expected in (("Ctrl+Z", before), ("Y", painted)):
        driver.press_key(key)
        assert np.array_equal(driver.export_mask(), expected)
    driver.press_key("E")
    assert not section.editor.activeEffect()
    driver.press_key("X")
    slicer.util.selectModule("SegmentEditor")
    slicer.util.selectModule("BayesUncertaintyQA")
    driver.check_layout("after-other-module")
    assert driver.label_layer is driver.case.get_node("entropy")


def _add_second_case(driver: PanelDriver) -> None:
    first, edited = driver.case, driver.export_mask()
    driver.panel.open_case(None)
    driver.add_phantom_case(first.scan)
    assert driver.case.segmentation is not first.segmentation
    assert not first.segmentation.GetDisplayVisibility()
    driver.select_item(driver.panel.case_box, first.node.GetID())
    assert np.array_equal(driver.export_mask(), edited)


def _save_and_reopen(driver: PanelDriver) -> None:
    driver.mark_remaining_findings()
    mask, marks, levels = driver.export_mask(), driver.findings.review.marks, driver.case.get_levels("risk").copy()
    driver.click_button(driver.review.finish.approve_button)
    driver.review.finish.save_segmentation(driver.directory / "gland.seg.nrrd")
    record = read_json(driver.directory / "gland.review.json")
    assert (record["reviewer"], record["state"]) == ("Self-test", "reviewed")
    assert record["contours"][0]["added_ml"] > 0
    assert np.array_equal(driver.resample_to_scan(read_contours(driver.directory / "gland.seg.nrrd")[0]), mask)
    driver.review.finish.write_report(driver.directory / "gland.html")
    driver.wait_until_idle()
    assert (driver.directory / "gland.html").is_file(), driver.message

    driver.reopen_scene()
    assert len(driver.panel.cases) == 2
    assert np.array_equal(driver.export_mask(), mask)
    assert np.array_equal(driver.case.get_levels("risk"), levels)
    assert driver.findings.review.marks == marks
    assert driver.label_layer is driver.case.get_node("entropy")
    assert driver.review.overlay.threshold.value == 42
    driver.review.overlay.threshold.value = 60
    assert driver.label_layer.GetDisplayNode().GetColorNode().GetLookupTable().GetTableValue(50)[3] == 0
