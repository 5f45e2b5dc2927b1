"""Cancel, a worker that dies, nodes that go, refused scans and missing packages."""

import os
import signal

import numpy as np
import slicer

from BayesUncertaintyQALib import packages
from BayesUncertaintyQALib.logic.case import HELPER
from BayesUncertaintyQALib.selftest.driver import PanelDriver


def run_test(driver: PanelDriver) -> None:
    runner, scene = driver.panel.runner, slicer.mrmlScene
    driver.load_phantom()
    _check_installation_failure(driver)

    driver.start_run(wait=False)
    driver.wait_until(lambda: runner.run and runner.run.started)
    worker = runner.worker.pid
    driver.click_button(driver.panel.status.cancel_button)
    assert not driver.panel.cases
    assert runner.worker.pid != worker

    driver.start_run(wait=False)
    driver.wait_until(lambda: runner.worker.pid)
    os.kill(runner.worker.pid or 0, signal.SIGTERM)
    driver.wait_until_idle()
    assert "background process stopped" in driver.message

    driver.start_run(wait=False)
    scene.RemoveNode(driver.start.scan.currentNode())
    driver.wait_until_idle()
    assert "removed" in driver.message
    driver.load_phantom()
    driver.start_run(wait=False)
    scene.Clear()
    driver.wait_until_idle()
    assert not runner.run

    slicer.util.addVolumeFromArray(np.ones((8, 32, 32), np.int16), name="blank")
    driver.wait_until_idle()
    driver.start_run()
    assert "is blank" in driver.message
    driver.check_layout("refusal")
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    scene.Clear()

    driver.open_phantom_case()
    segmentation = driver.case.segmentation
    scene.RemoveNode(driver.case.get_node("risk"))
    driver.wait_until_idle()
    assert not driver.panel.case
    assert scene.IsNodePresent(segmentation)
    assert not any(node.GetAttribute(HELPER) for node in scene.GetNodes())

    driver.start.models.add_model(str(driver.directory))
    assert "card.json" in driver.message


def _check_installation_failure(driver: PanelDriver) -> None:
    """The driver has switched pip's index off, as on a workstation with no network."""
    installer = driver.start.installer
    assert installer.is_ready
    installer.required = ("bayesqa-absent-package>=1",)
    try:
        driver.panel.enter()
        assert "bayesqa-absent-package" in installer.question.text
        assert not driver.start.run_button.enabled
        driver.click_button(installer.install_button)
        assert "failed" in installer.error_label.text
        assert installer.install_button.enabled
        driver.check_layout("install-failed")
    finally:
        installer.required = packages.FOR_MODELS
        driver.panel.enter()
