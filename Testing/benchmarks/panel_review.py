"""The review loop on head and neck CTs with 19 organs. Slicer runs this file: `python -m benchmarks panel_review`.

Times are the GUI thread's CPU time, which other programs' load changes little, beside the elapsed time.
"""

import itertools
import os
import shutil
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import slicer

TESTING = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTING))

from BayesUncertaintyQALib.selftest.driver import create_driver  # noqa: E402
from BayesUncertaintyQALib.widgets.factories import create_timer  # noqa: E402
from benchmarks.timing import print_row, print_table_header  # noqa: E402

DATA = Path(os.environ.get("BAYESQA_DATA", TESTING.parents[1] / "shared" / "data"))
CASES = ("0522c0017", "0522c0057")
STEP_COUNT = 8


def write_worklist(driver, directory):
    """Check each case's reference contours against the second observer's, with no model."""
    from BayesUncertaintyQALib.command_job import run_command

    for name in CASES:
        case, opinion = DATA / "head-neck-oars" / name, DATA / "second-observer" / "head-neck-oars" / name
        scan = driver.directory / f"{name}.nii.gz"
        shutil.copy(case / "img.nii.gz", scan)
        arguments = [
            "check",
            scan,
            case / "structures",
            "--model=none",
            "--against",
            opinion,
            "--sensitivity=0.8",
            "-o",
            directory,
        ]
        driver.panel.runner.start_job(run_command, (list(map(str, arguments)),), lambda _: None)
        driver.panel.runner.wait_for_result()


def read_clocks():
    return time.thread_time(), time.perf_counter()


@contextmanager
def measure_stalls(stalls):
    """Append the GUI thread's CPU time between the ticks of a 1 ms timer, drawing included."""
    ticks = [time.thread_time()]
    timer = create_timer(1, lambda: ticks.append(time.thread_time()), once=False)
    timer.start()
    yield
    timer.stop()
    stalls.extend(later - earlier for earlier, later in itertools.pairwise([*ticks, time.thread_time()]))


def measure_action(driver, action, is_done=lambda: True):
    """Return the CPU and elapsed time until `is_done` and one redraw, and the longest stall until idle, in ms."""
    stalls = []
    with measure_stalls(stalls):
        start = read_clocks()
        action()
        driver.wait_until(is_done)
        for name in slicer.app.layoutManager().sliceViewNames():
            slicer.app.layoutManager().sliceWidget(name).sliceView().forceRender()
        end = read_clocks()
        driver.wait_until_idle()
    return [1000 * seconds for seconds in (end[0] - start[0], end[1] - start[1], max(stalls))]


def measure_loop(driver, directory):
    worklist, panel = driver.panel.worklist, driver.panel

    def open_cold():
        slicer.mrmlScene.Clear()
        driver.wait_until_idle()
        return measure_action(driver, lambda: worklist.open_directory(directory), lambda: panel.case)

    def press_key(key):
        samples = [measure_action(driver, lambda: driver.press_key(key, wait=False)) for _ in range(STEP_COUNT)]
        cpu, elapsed, stalls = zip(*samples, strict=True)
        return statistics.median(cpu), statistics.median(elapsed), max(stalls)

    open_cold()  # Not counted: it starts the worker and compiles the shaders.
    rows = {"Open a case, cold": open_cold()}
    driver.wait_until(lambda: worklist.prefetcher.is_loaded)
    rows["Next finding (target: 150)"], rows["Mark a finding"] = press_key("N"), press_key("K")
    first = panel.case
    rows["Save, and open the next case"] = measure_action(
        driver, driver.review.finish.later_button.click, lambda: panel.case not in (None, first)
    )
    print_table_header("The review loop, in ms", "Step", "CPU time", "Elapsed", "Longest stall, CPU time (target: 200)")
    for step, values in rows.items():
        print_row(step, *values)


if __name__ == "__main__" and DATA.is_dir():
    with create_driver() as driver:
        write_worklist(driver, driver.directory / "cohort")
        measure_loop(driver, driver.directory / "cohort")
