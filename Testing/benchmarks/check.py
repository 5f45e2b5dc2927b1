"""CPU time and peak memory of `check --against`: 100 synthetic structures against 100 on a 512 x 512 x 300 CT.

Run it from Testing/: python -m benchmarks.check [--layout masks|label-map] [--directory DIR]

The baseline is SimpleITK reading both sets: one file for each structure, as TotalSegmentator writes, or one label map.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from bayesqa.core.geometry import Grid
from bayesqa.output.nifti import write_labels
from benchmarks.cpu_time import measure_call, measure_command_usage
from benchmarks.timing import print_row, print_table_header

GRID = Grid((512, 512, 300), (1.0, 1.0, 2.0), (-255.5, -255.5, 0.0))
STRUCTURE_COUNT, WRONG_FRACTION = 100, 0.1
LAYOUTS = ("masks", "label-map")


def write_scan(path, random):
    y, x = np.indices(GRID.shape[1:]) - 255.5
    plane = np.where((x / 235) ** 2 + (y / 190) ** 2 < 1, 20, -1000).astype(np.int16)
    noise = random.integers(-70, 70, GRID.shape, dtype=np.int16)
    sitk.WriteImage(GRID.create_image(plane + noise), path)


def generate_pairs(random):
    """Yield a grid and two masks: ellipsoids of 0.5 to 250 ml, 1 to 2 mm apart, a tenth with an error of 10 mm."""
    for center in itertools.product(range(60, 600, 120), (-105, -35, 35, 105), range(-140, 141, 70)):
        radii = np.exp(random.uniform(np.log(5), np.log(32))) * np.array([1.7, 1, 1]) * random.uniform(0.85, 1, 3)
        middle = GRID.physical_to_index(center[::-1]).round().astype(int)
        grid = GRID.crop_to_box(tuple(map(slice, np.subtract(middle, (29, 35, 35)), np.add(middle, (30, 35, 35)))))
        points = grid.index_to_physical(np.moveaxis(np.indices(grid.shape), 0, -1))[..., ::-1] - center
        first = np.square(points / radii).sum(-1) <= 1
        second = np.square((points - random.normal(0, 0.8, 3)) / (radii + random.normal(0, 0.8, 3))).sum(-1) <= 1
        yield grid, first & (points[..., 0] < radii[0] - 10 * (random.random() < WRONG_FRACTION)), second


def write_inputs(directory):
    random = np.random.default_rng(0)
    write_scan(directory / "ct.nii", random)
    names = {f"structure_{label}": label for label in range(1, STRUCTURE_COUNT + 1)}
    pairs = list(generate_pairs(random))
    for index, role in enumerate(("test", "source")):
        for layout in LAYOUTS:
            (directory / layout / role).mkdir(parents=True)
        labels = np.zeros(GRID.shape, np.uint8)
        for (name, label), (grid, *masks) in zip(names.items(), pairs, strict=True):
            write_labels(directory / "masks" / role / f"{name}.nii.gz", masks[index].astype(np.uint8), grid, GRID)
            labels[GRID.get_overlap_slices(grid)][masks[index]] = label
        write_labels(directory / "label-map" / role / "labels.nii.gz", labels, GRID, GRID)
        (directory / "label-map" / role / "dataset.json").write_text(json.dumps({"labels": {"background": 0, **names}}))


def run_benchmark(directory, layouts=LAYOUTS):
    if not (directory / "ct.nii").exists():
        write_inputs(directory)
    columns = ("Layout", "Reading both sets, CPU s", "Command, CPU s", "Ratio", "Peak MB", "Findings")
    print_table_header("check --against", *columns)
    for layout in layouts:
        test, source = (directory / layout / role for role in ("test", "source"))
        read_seconds = sum(
            measure_call(lambda path=path: sitk.ReadImage(path)) for path in (directory / layout).glob("*/*.nii.gz")
        )
        if layout == "label-map":
            test, source = test / "labels.nii.gz", source / "labels.nii.gz"
        with tempfile.TemporaryDirectory() as output:
            seconds, peak_mb = measure_command_usage(
                "check", directory / "ct.nii", test, "--against", source, "-o", output
            )
            finding_count = len(json.loads(Path(output, "ct/result.json").read_bytes())["findings"])
        print_row(layout, read_seconds, seconds, seconds / read_seconds, peak_mb, finding_count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", choices=LAYOUTS)
    parser.add_argument("--directory", type=Path, help="keeps the synthetic inputs between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run_benchmark(options.directory or Path(scratch), [options.layout] if options.layout else LAYOUTS)
