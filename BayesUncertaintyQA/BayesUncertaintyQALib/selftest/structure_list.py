"""Forty structures against a second opinion in the scene, with no model: the list, the framing and the corrections."""

import numpy as np
import qt
import slicer

from bayesqa.checking.model_selection import NO_MODEL
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.core.storage import read_json
from bayesqa.output.record import FLAGGED
from BayesUncertaintyQALib.logic.framing import BONE_WINDOW_HU, SOFT_TISSUE_WINDOW_HU
from BayesUncertaintyQALib.logic.review import ACCEPTED
from BayesUncertaintyQALib.logic.segments import add_segmentation, read_contours
from BayesUncertaintyQALib.logic.volumes import add_scan
from BayesUncertaintyQALib.selftest.driver import PanelDriver
from BayesUncertaintyQALib.widgets.start import CHECK
from BayesUncertaintyQALib.widgets.structures import STATE_COLUMN, VOLUME_COLUMN

_WIDE, _TALL = "Node 07", "Node 21"
"""One is drawn too wide in soft tissue, and the other too tall in bone."""


def run_test(driver: PanelDriver) -> None:
    driver.select_source(CHECK, NO_MODEL)
    scan, contours, references = _draw_case()
    volume = add_scan(slicer.mrmlScene, scan)
    vendor, opinion = (
        add_segmentation(volume, "Vendor", contours),
        add_segmentation(volume, "Second vendor", references[:-1]),
    )
    protocol = driver.directory / "protocol.csv"
    protocol.write_text("structure,rule,other,min,max\nspinal_cord,expected,,,\n", "utf-8")
    driver.start.scan.setCurrentNode(volume)
    driver.start.contours.setCurrentNode(vendor)
    driver.start.options.opinions.setCheckState(opinion, qt.Qt.Checked)
    driver.start.options.protocol_path.currentPath = str(protocol)
    driver.check_layout("start-check")
    driver.start_run()
    driver.start.options.protocol_path.currentPath = ""
    _check_list(driver)
    _check_framing_and_correction(driver)
    _check_verdicts(driver)


def _draw_case() -> tuple[Scan, list[Contour], list[Contour]]:
    """Return a synthetic CT with 40 spheres, their contours with two errors, and their true contours."""
    grid = Grid((140, 100, 24), (2.0, 2.0, 2.5))
    z, y, x = np.ogrid[:24, :100, :140]
    voxels = np.random.default_rng(0).normal(-60, 15, grid.shape).astype(np.int16)
    voxels[:, :4] = -1000
    contours, references = [], []
    for index in range(40):
        name = f"Node {index:02}"
        offsets = (2.5 * (z - 10), 2 * (y - 14 - 18 * (index // 8)), 2 * (x - 10 - 17 * (index % 8)))
        mask = drawn = np.sum(np.square(np.broadcast_arrays(*offsets)), axis=0) < 12**2
        voxels[mask] += 900 if name == _TALL else 120
        if name in (_WIDE, _TALL):
            drawn = np.any([np.roll(mask, shift, 2 if name == _WIDE else 0) for shift in range(6)], axis=0)
        color = (80 + 40 * (index % 5), 220 - 20 * (index % 7), 120)
        references.append(Contour.from_mask(name, mask, grid, color=color))
        contours.append(Contour.from_mask(name, drawn, grid, color=color))
    return Scan(voxels, grid, "synthetic-spheres"), contours, references


def _list_visible_names(driver: PanelDriver) -> list[str]:
    return [
        row.name
        for index, row in enumerate(driver.structures.rows)
        if not driver.structures.tree.topLevelItem(index).isHidden()
    ]


def _get_cell(driver: PanelDriver, name: str, column: int) -> str:
    return driver.structures.tree.topLevelItem([row.name for row in driver.structures.rows].index(name)).text(column)


def _check_list(driver: PanelDriver) -> None:
    section, names = driver.structures, _list_visible_names(driver)
    assert (set(names[:2]), names[2], len(names)) == ({_WIDE, _TALL}, "spinal_cord", 41), names
    assert "Second vendor" in section.details.plainText
    driver.check_layout("list-40")
    driver.click_button(section.open_only)
    assert _list_visible_names(driver) == names[:3]
    driver.click_button(section.open_only)
    section.filter_field.text = "de 39"
    assert _list_visible_names(driver) == ["Node 39"]
    driver.select_structure("Node 39")
    assert "Second vendor" not in section.details.plainText
    section.filter_field.clear()
    driver.click_button(section.isolate)
    driver.select_structure(_WIDE)
    display = driver.case.segmentation.GetDisplayNode()
    assert driver.findings.row
    assert list(display.GetVisibleSegmentIDs()) == [driver.findings.row.key]
    driver.click_button(section.isolate)
    assert len(display.GetVisibleSegmentIDs()) == 40


def _check_framing_and_correction(driver: PanelDriver) -> None:
    for name, is_axial, window in ((_WIDE, True, SOFT_TISSUE_WINDOW_HU), (_TALL, False, BONE_WINDOW_HU)):
        driver.select_structure(name)
        driver.press_key("N")
        normal = slicer.util.arrayFromVTKMatrix(driver.main_view.mrmlSliceNode().GetSliceToRAS())[:3, 2]
        display, outlines = driver.case.scan.GetDisplayNode(), driver.case.get_node("outlines")
        assert (abs(normal[2]) > 0.9) == is_axial
        assert (display.GetWindowLevelMin(), display.GetWindowLevelMax()) == window
        opinion, ring, preview = read_contours(outlines, driver.case.scan).values()
        assert (round(opinion.volume_ml), ring.is_empty, preview.is_empty) == (7, False, True)
    assert "not calibrated" in driver.decisions.legend.text
    volume_ml = _get_cell(driver, _TALL, VOLUME_COLUMN)
    driver.press_key("C")
    assert "removes the contour from" in driver.decisions.description.plainText
    driver.check_layout("preview")
    driver.press_key("C")
    corrected_ml = _get_cell(driver, _TALL, VOLUME_COLUMN)
    assert float(corrected_ml) < 0.8 * float(volume_ml)
    driver.press_key("Ctrl+Z")
    assert (_get_cell(driver, _TALL, VOLUME_COLUMN), driver.findings.review.marks) == (volume_ml, {})
    driver.press_key("Ctrl+Y")
    assert (_get_cell(driver, _TALL, VOLUME_COLUMN), list(driver.findings.review.marks.values())) == (
        corrected_ml,
        ["fixed"],
    )


def _check_verdicts(driver: PanelDriver) -> None:
    section = driver.structures
    driver.select_structure(_WIDE)
    driver.click_button(section.verdict_buttons[FLAGGED])
    section.comment_field.setFocus()
    for key in ("N", "K", "Return"):
        driver.press_key(key)
    assert driver.findings.row
    assert driver.findings.row.name == _WIDE, "Typing a comment triggered a shortcut."
    driver.select_structure("Node 00")
    driver.press_key("A")
    assert section.verdict_buttons[ACCEPTED].checked
    driver.reopen_scene()
    assert [_get_cell(driver, name, STATE_COLUMN) for name in (_WIDE, "Node 00")] == ["flagged", "accepted"]
    assert driver.case.get_opinion(driver.structures.rows[0].structure)
    driver.mark_remaining_findings()
    driver.click_button(driver.review.finish.approve_button)
    driver.review.finish.save_segmentation(driver.directory / "spheres.seg.nrrd")
    rows = {row["name"]: row for row in read_json(driver.directory / "spheres.review.json")["contours"]}
    assert (rows[_WIDE]["comment"], rows[_WIDE]["approved"]) == ("nk", False)
    assert (rows["Node 00"]["accepted"], rows["Node 00"]["approved"]) == (True, True)
