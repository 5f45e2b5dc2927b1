"""From an export directory, through one edit, to the corrected RTSTRUCT. Then contours that are in the scene."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import slicer
from scipy.integrate import trapezoid

from bayesqa.checking.model_selection import AUTO, NO_MODEL
from bayesqa.core.contour import Contour
from bayesqa.core.scan import Scan
from bayesqa.core.storage import read_json
from bayesqa.demo.export import write_export
from bayesqa.demo.phantom import draw_phantom
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from bayesqa.qa.fixes import ONE_STEP_CORRECTION
from BayesUncertaintyQALib.selftest.driver import PanelDriver
from BayesUncertaintyQALib.widgets.start import CHECK, EXPORT


def run_test(driver: PanelDriver) -> None:
    directory = driver.directory / "export"
    write_export(directory, *create_faulty_contours())
    driver.select_source(EXPORT, AUTO)
    driver.start.export.directory_field.currentPath = str(directory)
    driver.click_button(driver.start.export.read_button)
    assert "Phantom, Synthetic" in driver.start.export.case_box.currentText
    driver.start_run()
    questions = driver.start.questions
    assert questions.widget.isVisible(), driver.message
    driver.check_layout("start-export")
    driver.select_item(questions.answer, "Prostate")
    driver.click_button(questions.continue_button)

    assert "Phantom, Synthetic" in driver.panel.case_box.currentText
    assert driver.case.summary.heading.startswith("1 of 4 checked by the model")
    driver.click_button(driver.structures.by_dose)
    doses = [finding.dose_gy or 0 for finding in driver.structures.rows[0].findings]
    assert doses == sorted(doses, reverse=True)
    driver.check_layout("check")
    _fill_gap_and_export(driver, directory)
    _check_in_the_scene(driver, directory)


def create_faulty_contours() -> tuple[Scan, list[Contour]]:
    """The gland with a slice left out, a second contour that may be meant for it, one around both, and an empty one."""
    scan, gland = draw_phantom()
    gland_mask = gland.resample_to(scan.grid)
    gapped, body = gland_mask.copy(), np.zeros_like(gland_mask)
    gapped[round(np.argwhere(gland_mask)[:, 0].mean())] = False
    body[:, 16:-16, 8:-8] = True
    masks = {
        "Prostate": gapped,
        "Prostate gland": np.roll(gland_mask, 2, 2) & gland_mask,
        "Body": body,
        "PTV": np.zeros_like(gland_mask),
    }
    colors = ((80, 220, 120), (200, 160, 90), (120, 160, 220), (230, 60, 60))
    return scan, [
        replace(Contour.from_mask(name, mask, scan.grid), color=color)
        for (name, mask), color in zip(masks.items(), colors, strict=True)
    ]


def _fill_gap_and_export(driver: PanelDriver, directory: Path) -> None:
    findings, before = driver.findings, driver.export_mask()
    findings.select_finding(next(finding for finding in findings.review.findings if finding.reason == "skipped slice"))
    driver.click_button(driver.decisions.fix_buttons[ONE_STEP_CORRECTION])
    driver.click_button(driver.decisions.apply_button)
    _check_dose(driver)
    after, target = driver.export_mask(), driver.directory / "corrected.dcm"
    edited = np.flatnonzero((after != before).any(axis=(1, 2)))
    assert len(edited) == 1

    driver.reopen_scene()
    assert driver.review.finish.actions[".dcm"].enabled
    driver.review.finish.export_rtstruct(target)
    driver.wait_until_idle()
    assert "Changed: Prostate, 1 slice" in driver.message, driver.message
    old, new = pydicom.dcmread(directory / "rtstruct.dcm"), pydicom.dcmread(target)
    assert new.SOPInstanceUID != old.SOPInstanceUID
    assert new.ApprovalStatus == "UNAPPROVED"
    assert list(new.ROIContourSequence)[1:] == list(old.ROIContourSequence)[1:]
    assert all(each in new.ROIContourSequence[0].ContourSequence for each in old.ROIContourSequence[0].ContourSequence)
    assert np.array_equal(driver.resample_to_scan(read_contours(target, read_scan(directory / "MR"))[0]), after)
    record = read_json(driver.directory / "corrected.review.json")
    assert record["source_uids"]["ContoursSOPInstanceUID"] == old.SOPInstanceUID
    assert [row["changed"] for row in record["contours"]] == [True, False, False, False]


def _check_dose(driver: PanelDriver) -> None:
    """The filled slice is near the dose's peak, so it raises the mean dose and the DVH."""
    section = driver.review.dose
    driver.select_tab(section)
    driver.click_button(section.wash)
    driver.click_button(section.dvh)
    assert driver.main_view.sliceLogic().GetForegroundLayer().GetVolumeNode() is driver.case.get_node("dose")
    before_gy, after_gy = (float(section.table.item(row, 1).text()) for row in (0, 1))
    assert after_gy > before_gy
    for role, mean_gy in (("first_series_points", before_gy), ("second_series_points", after_gy)):
        gray, percent = (slicer.util.arrayFromTableColumn(driver.case.get_node(role), name) for name in "xy")
        assert abs(trapezoid(percent / 100, gray) - mean_gy) < 0.15
    driver.check_layout("dose")


def _check_in_the_scene(driver: PanelDriver, directory: Path) -> None:
    """A result on a DICOM scan is exported as a new structure set, although its contours came from the scene."""
    corrected, target = driver.case, driver.directory / "new.dcm"
    driver.select_source(CHECK, NO_MODEL)
    driver.start.scan.setCurrentNode(corrected.scan)
    driver.start.contours.setCurrentNode(corrected.segmentation)
    driver.start_run()
    assert driver.case.segmentation is not corrected.segmentation
    assert slicer.mrmlScene.IsNodePresent(corrected.segmentation)
    assert all(finding.reason != "skipped slice" for finding in driver.case.summary.findings)
    driver.review.finish.export_rtstruct(target)
    driver.wait_until_idle()
    assert "new structure set" in driver.message, driver.message
    exported = read_contours(target, read_scan(directory / "MR"))[0]
    assert np.array_equal(driver.resample_to_scan(exported), driver.resample_to_scan(driver.case.get_contours()[0]))
