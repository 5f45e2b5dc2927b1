"""A reference, its failure map, scores and curves."""

from dataclasses import replace

import numpy as np
import qt
import slicer

from bayesqa.demo.phantom import draw_phantom
from bayesqa.metrics.overlap import compute_dice
from bayesqa.worker.display_result import LEVELS
from BayesUncertaintyQALib.logic.segments import add_segmentation, write_contour
from BayesUncertaintyQALib.logic.volumes import get_volume_voxels
from BayesUncertaintyQALib.selftest.driver import PanelDriver
from BayesUncertaintyQALib.widgets.start import CHECK


def run_test(driver: PanelDriver) -> None:
    _check_reference_of_result(driver)
    slicer.mrmlScene.Clear()
    _check_two_segmentations(driver)


def _check_two_segmentations(driver: PanelDriver) -> None:
    driver.select_source(CHECK)
    scan, gland = driver.load_phantom(), draw_phantom()[1]
    shifted = replace(gland, grid=replace(gland.grid, origin=tuple(gland.grid.index_to_physical((0, 0, 5)))))
    driver.start.contours.setCurrentNode(add_segmentation(scan, "Vendor", [shifted]))
    driver.start.options.opinions.setCheckState(slicer.util.getNode("synthetic-pelvis truth"), qt.Qt.Checked)
    driver.click_button(driver.start.compare_button)
    table, expected = driver.review.reference.table, compute_dice(*map(driver.resample_to_scan, (shifted, gland)))
    assert "device" not in driver.case.summary.run
    assert table.isVisible()
    assert table.item(0, 2).text() == f"{expected:.3f}"
    assert (get_volume_voxels(driver.label_layer) >= 2 * LEVELS).any()
    driver.check_layout("compare")


def _check_reference_of_result(driver: PanelDriver) -> None:
    driver.open_phantom_case()
    section, reference_node = driver.review.reference, slicer.util.getNode("synthetic-pelvis truth")
    # Shifted, so that there are failures however good the model is.
    gland = draw_phantom()[1]
    gland = replace(gland, grid=replace(gland.grid, origin=tuple(gland.grid.index_to_physical((0, 0, 5)))))
    write_contour(reference_node, reference_node.GetSegmentation().GetNthSegmentID(0), gland)

    def count_failures() -> int:
        return int(np.count_nonzero(get_volume_voxels(driver.label_layer) >= 2 * LEVELS))

    def assert_dice_is_current() -> None:
        contour = driver.case.get_contour("prostate")
        assert contour
        expected = compute_dice(driver.resample_to_scan(contour), driver.resample_to_scan(gland))
        assert section.table.item(0, 2).text() == f"{expected:.3f}"

    driver.select_reference(reference_node)
    assert driver.label_layer is driver.case.get_node("comparison")
    assert_dice_is_current()
    initial_count = count_failures()
    section.tolerance.value = 8
    driver.wait_until_idle()
    assert count_failures() < initial_count
    section.tolerance.value = 2

    driver.select_item(section.layer, "classes")
    driver.select_item(section.curve, "ROC")
    marker = driver.case.get_node("second_series_points").GetTable()
    recalls, counts = [], []
    for percent in (2, 60):
        driver.review.overlay.threshold.value = percent
        recalls.append(marker.GetValue(0, 1).ToDouble())
        counts.append(section.counts.text)
    assert recalls[0] > recalls[1]
    assert f"p(u|i) {recalls[0]:.2f}" in counts[0]
    driver.review.overlay.threshold.value = 10
    driver.check_layout("reference")

    driver.fix_first_finding()
    assert_dice_is_current()
    driver.select_item(section.table.cellWidget(0, 1), "")
    assert section.unmatched.isVisible()
    driver.select_item(section.table.cellWidget(0, 1), reference_node.GetSegmentation().GetNthSegmentID(0))
    expected_text = section.counts.text

    driver.reopen_scene()
    assert section.counts.text == expected_text
    plot_widget = slicer.app.layoutManager().plotWidget(0)
    assert plot_widget.mrmlPlotViewNode().GetPlotChartNode() is driver.case.get_node("chart")
    assert all(view.isVisible() for view in (plot_widget, driver.main_view))
    driver.check_layout("reopened-plot")
    assert section.tolerance.value == 2
    assert driver.label_layer is driver.case.get_node("comparison")
    assert_dice_is_current()
    slicer.mrmlScene.RemoveNode(section.source.currentNode())
    section.read_reference()  # As when the timer of an edit fires before the deletion is noticed.
    driver.wait_until_idle()
    assert driver.label_layer is driver.case.get_node("risk")
