"""Drives the real panel with temporary settings, and fails on an exception in a slot or a logged error."""

import importlib
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import qt
import slicer

from bayesqa.checking.model_selection import NO_MODEL
from bayesqa.core.calibration import DEFAULT_SENSITIVITY
from bayesqa.core.contour import Contour
from bayesqa.demo.phantom import draw_phantom
from bayesqa.worker import jobs
from bayesqa.worker.display_result import DisplayResult
from BayesUncertaintyQALib import packages
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.volumes import MODULE, Node, get_volume_grid
from BayesUncertaintyQALib.selftest.layout import LAPTOP_SIZE, assert_layout_fits, resize_window, save_screenshots
from BayesUncertaintyQALib.selftest.predictions import write_ensemble
from BayesUncertaintyQALib.widgets.factories import Widget
from BayesUncertaintyQALib.widgets.finish import REVIEWER_SETTING
from BayesUncertaintyQALib.widgets.main_panel import MainPanel
from BayesUncertaintyQALib.widgets.model_selector import DIRECTORIES_SETTING
from BayesUncertaintyQALib.widgets.run_options import DEVICE_SETTING
from BayesUncertaintyQALib.widgets.start import ASSESS, SEGMENT

_TIMEOUT_SECONDS = 600
_LOG_LEVEL_COLUMN = 2
_SCENE_CLOSE_ERROR = "updateAllSegmentsFromMRML"
"""Slicer 5.12 logs it on closing a scene with two segmentations, even if this module has touched neither."""


class PanelDriver:
    def __init__(self, directory: Path, errors: list[str]) -> None:
        self.directory, self.errors = directory, errors
        slicer.util.selectModule(MODULE)
        self.panel: MainPanel = slicer.util.getModuleWidget(MODULE).panel
        self.start, self.review, self.findings = self.panel.start, self.panel.review, self.panel.review.findings
        self.structures, self.decisions = self.findings.structures, self.findings.decisions

    @property
    def case(self) -> SceneCase:
        assert self.panel.case, f"No case is open. {self.message}"
        return self.panel.case

    @property
    def message(self) -> str:
        return self.panel.status.message

    @property
    def main_view(self) -> Widget:
        return slicer.app.layoutManager().sliceWidget("Red")

    @property
    def label_layer(self) -> Node:
        return self.main_view.sliceLogic().GetLabelLayer().GetVolumeNode()

    @property
    def view_center(self) -> np.ndarray:
        """In RAS."""
        return slicer.util.arrayFromVTKMatrix(self.main_view.mrmlSliceNode().GetSliceToRAS())[:3, 3]

    @property
    def finding_mask(self) -> np.ndarray:
        assert self.findings.finding
        return self.resample_to_scan(self.case.get_finding_voxels(self.findings.finding.rank))

    def wait_until(self, is_true: Callable[[], Any]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            slicer.app.processEvents()
            assert not self.errors, "\n".join(self.errors)
            if is_true():
                return
            assert time.monotonic() < deadline, f"Timed out after {_TIMEOUT_SECONDS} s. {self.message}"
            time.sleep(0.005)

    def wait_until_idle(self) -> None:
        self.wait_until(lambda: self.panel.is_settled)

    def check_layout(self, state_name: str) -> None:
        self.wait_until_idle()
        save_screenshots(state_name, self.panel)
        assert_layout_fits(self.panel)

    def click_button(self, button: Widget, *, wait: bool = True) -> None:
        assert button.isVisible(), f"'{button.text}' is not visible."
        assert button.enabled, f"'{button.text}' is disabled. {self.message}"
        button.click()
        if wait:
            self.wait_until_idle()

    def select_item(self, box: Widget, key: str) -> None:
        assert box.findData(key) >= 0, f"'{key}' is not offered."
        box.currentIndex = box.findData(key)
        box.activated(box.currentIndex)
        self.wait_until_idle()

    def select_tab(self, section: Any) -> None:
        assert self.panel.tabs.isTabEnabled(self.panel.tabs.indexOf(section.widget))
        self.panel.tabs.setCurrentWidget(section.widget)
        self.wait_until_idle()

    def select_source(self, source: str, model: str | None = None) -> None:
        self.select_tab(self.start)
        self.select_item(self.start.source, source)
        if model:
            self.select_item(self.start.models.box, model)

    def select_structure(self, name: str) -> None:
        index = [row.name for row in self.structures.rows].index(name)
        self.structures.tree.setCurrentItem(self.structures.tree.topLevelItem(index))
        self.wait_until_idle()

    def press_key(self, key: str, *, wait: bool = True) -> None:
        """Send a key event, such as "N" or "Ctrl+Z", to the widget that has the focus."""
        qt.QApplication.setActiveWindow(slicer.util.mainWindow())
        name = key.removeprefix("Ctrl+")
        modifier, text = (qt.Qt.NoModifier, name.lower()) if name == key else (qt.Qt.ControlModifier, "")
        target = qt.QApplication.focusWidget() or slicer.util.mainWindow()
        for event_type in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
            qt.QApplication.sendEvent(target, qt.QKeyEvent(event_type, getattr(qt.Qt, f"Key_{name}"), modifier, text))
        if wait:
            self.wait_until_idle()

    def drag_brush(self) -> None:
        width, height, _ = self.main_view.mrmlSliceNode().GetDimensions()
        # The brush has no shape until the pointer has moved in a view.
        slicer.util.clickAndDrag(self.main_view, None, start=(1, 1), end=(width // 5, height // 2), steps=2)
        slicer.util.clickAndDrag(
            self.main_view, start=(width // 5, height // 2), end=(width * 4 // 5, height // 2), steps=5
        )
        self.wait_until_idle()

    def load_phantom(self) -> Node:
        self.select_tab(self.start)
        self.click_button(self.start.sample_button)
        return self.start.scan.currentNode()

    def start_run(self, *, wait: bool = True) -> None:
        self.select_tab(self.start)
        self.click_button(self.start.run_button, wait=wait)

    def open_phantom_case(self) -> None:
        """Open a result with several findings, which all self-tests share."""
        self.select_source(ASSESS)
        self.add_phantom_case(self.load_phantom())

    def add_phantom_case(self, scan: Node) -> None:
        SceneCase.create_from_result(scan, _assess_phantom(self.panel.runner))
        self.wait_until_idle()

    def select_reference(self, node: Node) -> None:
        section = self.review.reference
        self.select_tab(section)
        section.source.setCurrentNode(node)
        section.source_box.activated(section.source_box.currentIndex)
        self.wait_until_idle()

    def export_mask(self, structure: str = "prostate") -> np.ndarray:
        """On the scan's grid, through Slicer's own export."""
        case = self.case
        return slicer.util.arrayFromSegmentBinaryLabelmap(case.segmentation, case.segment_ids[structure], case.scan) > 0

    def resample_to_scan(self, contour: Contour) -> np.ndarray:
        return contour.resample_to(get_volume_grid(self.case.scan))

    def fix_first_finding(self) -> None:
        """Go to the first finding whose correction changes the contour, and apply that."""
        for _ in self.case.summary.findings:
            slider = self.decisions.level_slider
            if slider.isVisible():
                slider.value = slider.minimum
            else:
                self.press_key("C")
            if self.decisions.apply_button.enabled:
                self.press_key("C")
                assert self.label_layer
                return
            self.press_key("N")
        raise AssertionError("No finding has a correction.")

    def mark_remaining_findings(self) -> None:
        for _ in range(2 * len(self.case.summary.findings)):
            if undecided := self.findings.review.undecided:
                self.press_key("K" if self.findings.finding in undecided else "N", wait=False)
        self.wait_until_idle()
        assert not self.findings.review.undecided

    def run_training_module(self, *, wait: bool = True, **parameters: Any) -> Node:
        texts = {name: value if isinstance(value, bool) else str(value) for name, value in parameters.items()}
        node = slicer.cli.run(slicer.modules.bayesuncertaintytraining, None, texts)
        if wait:
            self.wait_until(lambda: not node.IsBusy())
            assert node.GetStatus() == node.Completed, node.GetErrorText()
        return node

    def reopen_scene(self) -> None:
        path = str(self.directory / "scene.mrb")
        assert slicer.util.saveScene(path)
        slicer.mrmlScene.Clear()
        self.wait_until_idle()
        assert not self.panel.case
        slicer.util.loadScene(path)
        self.wait_until_idle()


@cache
def _assess_phantom(runner: Runner) -> DisplayResult:
    with tempfile.TemporaryDirectory() as directory:
        arguments = draw_phantom()[0], write_ensemble(Path(directory)), None, jobs.RunOptions(NO_MODEL)
        runner.start_job(jobs.assess_predictions, arguments, lambda result: result)
        return runner.wait_for_result()


@contextmanager
def create_driver() -> Iterator[PanelDriver]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bayesqa-é-"))).resolve()
        stack.enter_context(mock.patch.dict(os.environ, BAYESQA_NAMES=str(directory / "names.json"), PIP_NO_INDEX="1"))
        for key, default in ((DIRECTORIES_SETTING, ""), (REVIEWER_SETTING, ""), (DEVICE_SETTING, "auto")):
            stack.callback(qt.QSettings().setValue, key, qt.QSettings().value(key, default))
        errors: list[str] = []
        stack.enter_context(mock.patch("sys.excepthook", lambda *e: errors.extend(traceback.format_exception(*e))))
        slicer.mrmlScene.Clear()
        driver = PanelDriver(directory, errors)
        stack.callback(driver.panel.worklist.close_worklist)
        stack.callback(slicer.mrmlScene.Clear)
        stack.callback(resize_window, (slicer.util.mainWindow().width, slicer.util.mainWindow().height), driver.panel)
        resize_window(LAPTOP_SIZE, driver.panel)
        stack.callback(driver.review.finish.set_reviewer, driver.review.finish.reviewer)
        driver.review.finish.set_reviewer("Self-test")
        stack.callback(driver.start.options.sensitivity.setValue, driver.start.options.sensitivity.value)
        driver.start.options.sensitivity.value = DEFAULT_SENSITIVITY
        stack.callback(driver.start.options.device.setCurrentIndex, driver.start.options.device.currentIndex)
        driver.select_source(SEGMENT, "prostate-mr")
        yield driver
        slicer.mrmlScene.Clear()
        driver.wait_until_idle()


def list_logged_problems(first_index: int) -> list[str]:
    """Return the warnings and errors in Slicer's error log, from the entry `first_index` on."""
    log = slicer.app.errorLogModel()
    table = log.sourceModel
    levels = {row: table.data(table.index(row, _LOG_LEVEL_COLUMN)) for row in range(first_index, log.logEntryCount())}
    return [
        log.logEntryDescription(row)
        for row, level in levels.items()
        if level not in ("Info", "Debug", "Trace", "Status")
    ]


def run_self_test(module_name: str) -> None:
    start_time = time.monotonic()
    unused = set(packages.get_package_names((*packages.FOR_MODELS, *packages.FOR_REPORTS))) - set(sys.modules)
    with create_driver() as driver:
        # Counted after the setup, since unittest's own output on stderr reaches the log late, as an error.
        first_log_index = slicer.app.errorLogModel().logEntryCount()
        importlib.import_module(f"{__package__}.{module_name}").run_test(driver)
    assert not unused & set(sys.modules), f"Slicer itself imported {unused & set(sys.modules)}, which it may lack."
    problems = [text for text in list_logged_problems(first_log_index) if _SCENE_CLOSE_ERROR not in text]
    assert not problems, "Slicer's error log has entries:\n" + "\n".join(problems)
    print(f"Self-test '{module_name}' passed in {time.monotonic() - start_time:.0f} s.")
