"""Detection delay, false signals and incremental run time of `bayesqa monitor`, on synthetic structure sets.

Run it from Testing/: python -m benchmarks.monitor [simulation] [year] [incremental]
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.evaluation.edit_trends import LESS_EDITING, MORE_EDITING, compute_trends
from bayesqa.imaging.polygons import rasterize_polygons
from bayesqa.metrics.contour_scores import align_contours, is_unedited
from bayesqa.workflows.monitor import TOLERANCE_MM
from benchmarks.cpu_time import measure_command
from benchmarks.timing import print_row, print_table_header
from synthetic_exports import ORGANS, SLICE_SPACING_MM, draw_organ, write_case

CASE_COUNT, CHANGE_INDEX, MAX_DELAY = 500, 250, 30
SCENARIOS = {
    "2 mm drift in one organ": ({"drift_mm": 2.0}, 1, MORE_EDITING),
    "edits half as frequent, all organs": ({"edit_probability": 0.3}, None, LESS_EDITING),
    "edits half as long, all organs": ({"edit_scale": 0.5}, None, LESS_EDITING),
    "edits half as frequent, one organ": ({"edit_probability": 0.3}, 1, LESS_EDITING),
    "edits half as long, one organ": ({"edit_scale": 0.5}, 1, LESS_EDITING),
}
"""The arguments of `draw_organ` after the change, the number of organs changed, and the expected signal."""


def score_synthetic_organs(rng, count, **arguments):
    """Scores of rasterized organs. The simulated years resample them."""
    rows = []
    for _ in range(count):
        masks = [
            np.stack([rasterize_polygons([polygon[:, 1::-1] + (40, -5)], (80, 80)) for polygon in outlines])
            for outlines in draw_organ(rng, "Parotid_L", **arguments)
        ]
        grid = Grid(masks[0].shape[::-1], (1.0, 1.0, SLICE_SPACING_MM))
        pair = align_contours(*(Contour("", mask, grid) for mask in masks)).pair
        rows.append({"unedited": int(is_unedited(pair)), **pair.compute_scores(TOLERANCE_MM)})
    return rows


def simulate_year(rng, before, after, changed_count, organ_count, correlation):
    """With probability `correlation`, all organs of a case come from the same quantile of editing."""
    edits = []
    for index in range(CASE_COUNT):
        quantiles = rng.random(1).repeat(organ_count) if rng.random() < correlation else rng.random(organ_count)
        for organ, quantile in enumerate(quantiles):
            pool = after if index >= CHANGE_INDEX and organ < changed_count else before
            edits.append(
                {"case": index, "date": index, "structure": f"organ {organ}"} | pool[int(quantile * len(pool))]
            )
    return compute_trends(edits)


def get_delay(trends, kind):
    indices = [s["signal_index"] for trend in trends for s in trend.signals if s["signal"] == kind]
    return min((index - CHANGE_INDEX + 1 for index in indices if index >= CHANGE_INDEX), default=CASE_COUNT)


def run_simulation(seed, year_count, organ_count=6, correlation=0.3):
    rng = np.random.default_rng(seed)

    def create_pool(**arguments):
        return sorted(score_synthetic_organs(rng, 600, **arguments), key=lambda each: -each["surface_dice"])

    before = create_pool()
    years = [simulate_year(rng, before, before, 0, organ_count, correlation) for _ in range(year_count)]
    print_table_header(f"False signals in {year_count} years", "Chart", "Mean a year", "Years with at most 1")
    for name, part in (("one organ", slice(1, None)), ("all structures", slice(1))):
        counts = np.array([len(trend.signals) for trends in years for trend in trends[part]])
        print_row(name, float(counts.mean()), f"{np.mean(counts <= 1):.1%}")
    print_table_header("Cases until a signal", "Change", "Median", "95th percentile", f"Within {MAX_DELAY}")
    pools = {}
    for name, (arguments, changed_count, kind) in SCENARIOS.items():
        if (key := str(arguments)) not in pools:
            pools[key] = create_pool(**arguments)
        delays = []
        for _ in range(year_count):
            trends = simulate_year(rng, before, pools[key], changed_count or organ_count, organ_count, correlation)
            delays.append(get_delay(trends[1:2] if changed_count else trends, kind))
        print_row(name, *map(float, np.percentile(delays, (50, 95))), f"{np.mean(np.array(delays) <= MAX_DELAY):.0%}")


def run_year(directory, seed):
    """Through the command: Parotid_L drifts from case 200, and all edits are half as frequent from case 350."""
    rng, case_numbers = np.random.default_rng(seed), range(CASE_COUNT)
    for number in case_numbers:
        organs = {
            name: draw_organ(
                rng, name, 0.3 if number >= 350 else 0.6, drift_mm=2 * (name == "Parotid_L" and 200 <= number < 280)
            )
            for name in ORGANS
        }
        write_case(directory / "exports", number, organs, SoftwareVersions=f"{1 + (number >= 200) + (number >= 280)}.0")
    measure_command("monitor", directory / "exports", "-o", directory / "report")
    edits, signals = (
        list(csv.DictReader((directory / "report" / name).read_text().splitlines()))
        for name in ("edits.csv", "signals.csv")
    )
    cases = list(dict.fromkeys(each["case"] for each in edits))
    print_table_header(
        "One year: a drift in cases 201 to 280, half the edits from case 351", "Structure", "Signal", "At case"
    )
    for signal in signals:
        print_row(signal["structure"], signal["signal"], cases.index(signal["signal_case"]) + 1)


def run_incremental(directory, case_count=5000, template_count=50):
    """The files are copies of `template_count` cases under other UIDs and patient IDs."""
    rng, exports = np.random.default_rng(0), directory / "exports"
    templates = [
        write_case(directory / "templates", number, {name: draw_organ(rng, name) for name in ORGANS})
        for number in range(template_count)
    ]

    def copy_case(number):
        (exports / str(number)).mkdir(parents=True)
        for path in templates[number % template_count]:
            data = path.read_bytes()
            for prefix in ("2.25.1", "2.25.2", "2.25.3", "2.25.4", "MRN"):
                data = data.replace(f"{prefix}{number % template_count:08}".encode(), f"{prefix}{number:08}".encode())
            (exports / str(number) / path.name).write_bytes(data)

    for number in range(case_count - 1):
        copy_case(number)
    first = measure_command("monitor", exports, "-o", directory / "report")
    copy_case(case_count - 1)
    second = measure_command("monitor", exports, "-o", directory / "report")
    assert len((directory / "report" / "edits.csv").read_text().splitlines()) == 1 + len(ORGANS) * case_count
    print_table_header(f"One new case among {case_count}, CPU seconds", "First run", "Second run", "Ratio")
    print_row(first, second, f"1/{first / second:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["simulation", "year", "incremental"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--years", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "simulation" in options.parts:
            run_simulation(options.seed, options.years)
        if "year" in options.parts:
            run_year(Path(scratch, "year"), options.seed)
        if "incremental" in options.parts:
            run_incremental(Path(scratch, "incremental"))
