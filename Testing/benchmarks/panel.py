"""Every feature through the real panel. Slicer runs this file: `python -m benchmarks panel`, from Testing/."""

import itertools
import os
import runpy
import sys
import time
from pathlib import Path

import slicer

TESTING = Path(__file__).resolve().parents[1]
assert "bayesqa" not in sys.modules, "The module imported the engine at Slicer's start."
sys.path.insert(0, str(TESTING))

from bayesqa.datasets.dataset import read_dataset  # noqa: E402
from bayesqa.datasets.synthetic import write_synthetic_dataset  # noqa: E402
from BayesUncertaintyQALib.logic.segments import add_segmentation  # noqa: E402
from BayesUncertaintyQALib.selftest.driver import create_driver  # noqa: E402
from BayesUncertaintyQALib.widgets.factories import create_timer  # noqa: E402
from BayesUncertaintyQALib.widgets.start import CHECK, SEGMENT  # noqa: E402
from benchmarks.features import CLINICAL, write_case  # noqa: E402
from benchmarks.timing import measure_seconds, print_row, print_table_header  # noqa: E402

DATA = Path(os.environ.get("BAYESQA_DATA", TESTING.parents[1] / "shared" / "data"))
STEPS = 10


def measure_milliseconds(call, repeats=1):
    return 1000 * measure_seconds(call, repeats, warm=repeats > 1)


def start_cost():
    """What Slicer does with a scripted module at its start: it runs the file, and makes the module's object."""
    module = runpy.run_path(slicer.modules.bayesuncertaintyqa.path)["BayesUncertaintyQA"]
    module(slicer.qSlicerScriptedLoadableModule()).register_sample()


def measure_run(driver):
    """A timer that should tick every millisecond shows how long the interface was kept waiting, drawing included."""
    runner, previews, ticks = driver.panel.runner, [], [time.perf_counter()]

    def tick():
        ticks.append(time.perf_counter())
        if runner.run and runner.run.preview:
            previews.append(ticks[-1])

    heartbeat = create_timer(1, tick, once=False)
    heartbeat.start()
    driver.start_run()
    tick()
    heartbeat.stop()
    whole = ticks[-1] - ticks[0]
    return {
        "Segment, to the open review": 1000 * whole,
        "First contour, % of that (target: 25 at most)": 100 * (previews[0] - ticks[0]) / whole,
        "Longest stall (target: 200 for a prostate)": 1000 * max(b - a for a, b in itertools.pairwise(ticks)),
    }


def create_slider_mover(slider, *values):
    turns = itertools.cycle(values)
    return lambda: setattr(slider, "value", next(turns))


def redraw():
    for name in slicer.app.layoutManager().sliceViewNames():
        slicer.app.layoutManager().sliceWidget(name).sliceView().forceRender()


def time_case(driver, model, directory, geometry):
    _, contours = write_case(read_dataset(DATA / model), directory, geometry)
    volume = slicer.util.loadVolume(str(directory / "scan.nii.gz"))
    truth = add_segmentation(volume, "truth", list(filter(None, contours)))
    driver.select_source(SEGMENT, model)
    driver.start_run()  # Not counted: Slicer's first drawing of each kind of node compiles its shaders.
    slicer.mrmlScene.RemoveNode(driver.case.segmentation)
    driver.wait_until_idle()
    times = measure_run(driver)
    threshold = create_slider_mover(driver.review.overlay.threshold, 20, 40)
    times["Threshold move (target: 30)"] = measure_milliseconds(threshold, 9)
    times["The 3D surface, when the drag pauses"] = measure_milliseconds(driver.review.display.recolor_surface, 3)
    driver.wait_until_idle()
    times["Reference: failure map and scores"] = measure_milliseconds(lambda: driver.select_reference(truth))
    driver.select_item(driver.review.reference.layer, "classes")
    driver.select_item(driver.review.reference.curve, "ROC")
    times["Threshold move, with four classes and a curve (target: 30)"] = measure_milliseconds(threshold, 9)
    times["The same, and drawing three slice views"] = measure_milliseconds(lambda: (threshold(), redraw()), 5)
    tolerance = driver.review.reference.tolerance
    move = create_slider_mover(tolerance, tolerance.value + 0.1, tolerance.value)
    driver.wait_until_idle()
    times["Tolerance move (target: 300)"] = measure_milliseconds(lambda: (move(), driver.wait_until_idle()), 3)
    scene = str(directory / "scene.mrb")
    times["Save the scene"] = measure_milliseconds(lambda: slicer.util.saveScene(scene))
    driver.select_source(CHECK, model)
    driver.start.contours.setCurrentNode(truth)
    times["Check, to the open review"] = measure_milliseconds(driver.start_run)
    slicer.mrmlScene.Clear()
    times["Load the scene, to the open review"] = measure_milliseconds(
        lambda: (slicer.util.loadScene(scene), driver.wait_until_idle())
    )
    assert driver.review.reference.comparison.is_scored
    slicer.mrmlScene.Clear()
    return times


def time_training(driver):
    cases, model = driver.directory / "cases", driver.directory / "model"
    write_synthetic_dataset(cases, cases=4, splits=["train", "train", "val", "test"])
    train = {"task": "train", "dataset": cases, "output": model, "steps": STEPS}
    evaluate = {"task": "evaluate", "dataset": cases, "models": model, "output": driver.directory / "scores"}
    print_table_header("The training module, on four small synthetic cases", "Task", "Seconds")
    print_row(f"Train {STEPS} steps", measure_milliseconds(lambda: driver.run_training_module(**train)) / 1000)
    print_row("Evaluate", measure_milliseconds(lambda: driver.run_training_module(**evaluate)) / 1000)


print_table_header(f"Opening, in Slicer {slicer.app.applicationVersion.rstrip('-')}", "Step", "ms")
print_row("The module at Slicer's start (target: 50)", measure_milliseconds(start_cost))
with create_driver() as driver:
    if DATA.is_dir():
        small = time_case(driver, "prostate-mr", driver.directory / "small", None)
        large = time_case(driver, "head-neck-ct", driver.directory / "large", CLINICAL)
        print_table_header(
            "The panel, with a warm worker, in ms", "Step", "Prostate MR", "Head and neck CT, 512 x 512 x 160"
        )
        for step in small:
            print_row(step, small[step], large[step])
    time_training(driver)
