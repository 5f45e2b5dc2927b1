"""Make a worklist in the panel, review it while it is watched, and open it again."""

from pathlib import Path

import numpy as np
import slicer

from bayesqa.checking.model_selection import NO_MODEL
from bayesqa.demo.export import write_export
from bayesqa.output.reopening import open_case
from bayesqa.output.worklist import read_worklist
from BayesUncertaintyQALib.selftest.dicom_export import create_faulty_contours
from BayesUncertaintyQALib.selftest.driver import PanelDriver
from BayesUncertaintyQALib.widgets.start import NEW_WORKLIST, WORKLIST


def run_test(driver: PanelDriver) -> None:
    cohort, section, finish = driver.directory / "cohort", driver.panel.worklist, driver.review.finish
    _write_case(driver, "One")
    section.intake.settle_seconds = 1
    driver.select_source(NEW_WORKLIST, NO_MODEL)
    driver.start.cases_path.currentPath = str(driver.directory / "inbox")
    driver.start.results_path.currentPath = str(cohort)
    driver.start.watch.checked = True
    driver.check_layout("start-worklist")
    driver.start_run()
    driver.wait_until(lambda: section.entries or not section.intake.is_running)
    _write_case(driver, "Two")
    driver.wait_until(lambda: len(section.entries) == 2 or not section.intake.is_running)
    assert [entry.state for entry in section.entries] == ["to review"] * 2, driver.message
    driver.click_button(section.stop_button)
    first, second = section.entries

    _click_case(driver, 0)
    name = driver.panel.case_box.currentText
    assert not finish.approve_button.enabled
    driver.review.overlay.opacity.value = 70
    driver.fix_first_finding()
    driver.mark_remaining_findings()
    approved = driver.export_mask()
    driver.wait_until(lambda: section.prefetcher.is_loaded)
    driver.check_layout("worklist")
    driver.click_button(finish.approve_button, wait=False)
    assert not driver.panel.runner.run, "The next case was read only now."
    driver.wait_until_idle()
    assert (_get_directory(driver), section.table.selectedItems()[0].row()) == (second.folder, 1)
    assert driver.review.overlay.opacity.value == 70
    assert driver.case.get_node("dose")
    assert len(driver.panel.cases) == 1, "The first case was left in the scene."
    saved = open_case(first.folder)
    assert saved.is_done
    assert np.array_equal(saved.contours[0].resample_to(saved.result.scan.grid), approved)

    driver.fix_first_finding()
    edited, marks = driver.export_mask(), driver.findings.review.marks
    _click_case(driver, 0)
    assert driver.panel.case_box.currentText == name
    driver.press_key("A")
    slicer.mrmlScene.Clear()
    assert [entry.state for entry in read_worklist(cohort)] == ["in progress"] * 2

    driver.click_button(section.close_button)
    driver.select_source(WORKLIST)
    driver.start_run()
    driver.click_button(finish.approve_button)
    assert np.array_equal(driver.export_mask(), edited)
    assert driver.findings.review.marks == marks
    driver.mark_remaining_findings()
    driver.click_button(finish.approve_button)
    assert "No other case" in driver.message
    assert [entry.state for entry in section.entries] == ["reviewed"] * 2


def _write_case(driver: PanelDriver, name: str) -> None:
    """It arrives whole, by a rename."""
    scan, contours = create_faulty_contours()
    write_export(driver.directory / name, scan, [contours[0], contours[2]], patient=f"Phantom^{name}")
    (driver.directory / "inbox").mkdir(exist_ok=True)
    (driver.directory / name).rename(driver.directory / "inbox" / name)


def _click_case(driver: PanelDriver, row: int) -> None:
    driver.panel.worklist.table.cellClicked(row, 0)
    driver.wait_until_idle()


def _get_directory(driver: PanelDriver) -> Path:
    return Path(driver.case.origin["result"])
