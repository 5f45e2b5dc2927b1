"""Detection rate on synthetic gross errors and false alarm rate on expert contours, for the checks without a model.

Run it from Testing/: python -m benchmarks.anatomy_rules DATA_DIRECTORY [--split test|development]

`test` applies the shipped ranges to the test cases. `development` cross-validates on the train and val cases, so no
case is checked with ranges that were learned from it. The baseline is the rules alone: side, gaps, islands and body.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.datasets.dataset import read_dataset
from bayesqa.imaging.read_contours import read_contours
from bayesqa.qa import rules
from bayesqa.qa.anatomy import check_anatomy
from bayesqa.qa.protocol import read_protocol
from bayesqa.terminology.parser import parse_name
from benchmarks.head_neck_protocol import learn_general_protocol

FOLD_COUNT = 5
RULE_REASONS = ("named", "stray island", "skipped slice", "outside the body")


def shift_contour(contour, random, distance_mm, in_plane=False):
    direction = random.normal(size=3) * (not in_plane, 1, 1)
    offset = np.rint(distance_mm * direction / np.linalg.norm(direction) / contour.grid.spacing_zyx).astype(int)
    return replace(contour, grid=contour.grid.crop_to_box(tuple(map(slice, offset, offset + contour.grid.shape))))


def grow_contour(contour, margin_mm):
    grid = contour.grid.crop_to_box(tuple(slice(-10, length + 10) for length in contour.grid.shape))
    return Contour.from_mask(
        contour.name, ndimage.distance_transform_edt(~contour.resample_to(grid), grid.spacing_zyx) <= margin_mm, grid
    )


def halve_contour(contour, random, axis):
    """Keep one side of the plane that splits the volume in half."""
    coordinates = np.indices(contour.mask.shape)[axis]
    is_kept = (coordinates > np.median(coordinates[contour.mask])) ^ (random.random() < 0.5)
    return Contour.from_mask(contour.name, contour.mask & is_kept, contour.grid)


def erode_to_half(contour):
    depths = ndimage.distance_transform_edt(np.pad(contour.mask, 1), contour.grid.spacing_zyx)[1:-1, 1:-1, 1:-1]
    return replace(contour, mask=depths > np.median(depths[contour.mask]))


def generate_errors(contours, random):
    """Yield the error type, the structure and its wrong contour."""
    side = random.choice(["left", "right"])
    lens, parotid = f"lens_{side}", f"parotid_{side}"
    if "spinal_cord" in contours:
        yield "cord moved 15 mm", "spinal_cord", shift_contour(contours["spinal_cord"], random, 15, in_plane=True)
    yield "brainstem grown 5 mm", "brainstem", grow_contour(contours["brainstem"], 5)
    if lens in contours:
        yield "lens the size of the eye", lens, replace(contours[f"eye_{side}"], name=contours[lens].name)
    yield "half a parotid, axial cut", parotid, halve_contour(contours[parotid], random, 0)
    yield "half a parotid, other cut", parotid, halve_contour(contours[parotid], random, random.integers(1, 3))
    yield "half a parotid, eroded", parotid, erode_to_half(contours[parotid])
    for organ in ("parotid", "submandibular", "lacrimal", "cochlea"):
        if (name := f"{organ}_{side}") in contours:
            yield f"{organ} moved 30 to 40 mm", name, shift_contour(contours[name], random, random.uniform(30, 40))


def assess_contours(scan, contours, protocol):
    """The fault reasons by canonical name."""
    result = check_anatomy(scan, list(contours.values()), protocol)
    return {name: [fault.reason for fault in each.faults] for name, each in zip(contours, result.contours, strict=True)}


def count_flags(counts, reasons):
    counts.update(total=1, flagged=bool(reasons), baseline=any(reason.startswith(RULE_REASONS) for reason in reasons))


def score_case(scan, contour_list, protocol, observer, table, random, repeat_count):
    contours = {parse_name(contour.name).canonical_name: contour for contour in contour_list if not contour.is_empty}
    original = assess_contours(scan, contours, protocol)
    for name, reasons in original.items():
        count_flags(table[observer, "expert contours"], reasons)
        if reasons:
            print(f"  false alarm, {observer}, {name}: {'; '.join(reasons)}")
    for _ in range(repeat_count):
        for error_type, name, contour in generate_errors(contours, random):
            actual = assess_contours(scan, contours | {name: contour}, protocol)
            new_reasons = {key: set(actual[key]) - set(original[key]) for key in actual}
            count_flags(table[observer, error_type], new_reasons[name])
            count_flags(table[observer, "all gross errors"], new_reasons.pop(name))
            for reasons in new_reasons.values():
                count_flags(table[observer, "unchanged contours beside an error"], reasons)


def generate_folds(cases, split):
    """Yield a protocol and the cases to check with it."""
    if split == "test":
        yield read_protocol(), [case for case in cases if case.split == "test"]
        return
    cases = [case for case in cases if case.split != "test"]
    patients = sorted({case.patient_key for case in cases})
    for fold in range(FOLD_COUNT):
        held_out = [case for case in cases if case.patient_key in patients[fold::FOLD_COUNT]]
        yield learn_general_protocol(case.read_scan_and_contours() for case in cases if case not in held_out), held_out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--split", choices=("test", "development"), default="test")
    options = parser.parse_args()
    table, random = defaultdict(Counter), np.random.default_rng(0)
    repeat_count = 5 if options.split == "test" else 1
    for protocol, cases in generate_folds(read_dataset(options.data_directory / "head-neck-oars").cases, options.split):
        for case in cases:
            scan, contours = case.read_scan_and_contours()
            second = read_contours(options.data_directory / "second-observer" / "head-neck-oars" / case.name, scan)
            # The body depends on the scan alone, so it is computed once for all errors.
            with patch.object(rules, "find_body", return_value=rules.find_body(scan)):
                score_case(scan, contours, protocol, "reference", table, random, repeat_count)
                score_case(scan, second, protocol, "second observer", table, random, repeat_count)
                subset = [c for c in contours if parse_name(c.name).organ in ("brainstem", "mandible", "parotid")]
                score_case(scan, subset, protocol, "reference, four organs only", table, random, repeat_count)
    # Clinical contours of other institutions on coarse, often truncated scans.
    dataset = read_dataset(options.data_directory / "head-neck-ct")
    for case in dataset.get_split("test" if options.split == "test" else "val"):
        scan, contours = dataset.load_case(case)
        score_case(scan, filter(None, contours), read_protocol(), "head-neck-ct", table, random, repeat_count=0)
    print("| Observer | Contours | Count | Flagged | Flagged by the baseline |\n|---|---|---|---|---|")
    for (observer, label), counts in sorted(table.items()):
        flagged, baseline = (f"{counts[key] / counts['total']:.1%}" for key in ("flagged", "baseline"))
        print(f"| {observer} | {label} | {counts['total']} | {flagged} | {baseline} |")


if __name__ == "__main__":
    main()
