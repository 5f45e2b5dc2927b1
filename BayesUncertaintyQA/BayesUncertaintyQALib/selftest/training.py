"""Train through the training module, cancel, resume, evaluate, and segment with the new model."""

from typing import Any

import slicer

from bayesqa.datasets.synthetic import write_synthetic_dataset
from BayesUncertaintyQALib.logic.case import MODULE
from BayesUncertaintyQALib.selftest.driver import PanelDriver


def run_test(driver: PanelDriver) -> None:
    dataset, model = driver.directory / "dataset", driver.directory / "own-model"
    write_synthetic_dataset(dataset, cases=4, splits=["train", "train", "val", "test"])
    slicer.util.selectModule("BayesUncertaintyTraining")
    train: dict[str, Any] = {"task": "train", "dataset": dataset, "output": model, "steps": 2}
    cancelled = driver.run_training_module(wait=False, **train)
    driver.wait_until(lambda: cancelled.GetProgress() or not cancelled.IsBusy())
    cancelled.Cancel()
    driver.wait_until(lambda: not cancelled.IsBusy())
    assert cancelled.GetStatus() == cancelled.Cancelled
    driver.run_training_module(resume=True, **train)
    scores = driver.run_training_module(
        task="evaluate", dataset=dataset, models=model, output=driver.directory / "scores"
    )
    assert 0 <= float(scores.GetParameterAsString("dice")) <= 1
    assert (driver.directory / "scores" / "report.html").is_file()

    slicer.util.selectModule(MODULE)
    slicer.util.loadVolume(str(min(dataset.glob("imagesT?/*"))))
    driver.wait_until_idle()
    driver.select_item(driver.start.models.box, str(model))
    driver.start_run()
    assert driver.case.summary.card.name == "own-model"
