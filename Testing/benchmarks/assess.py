"""`bayesqa assess` on five synthetic nnU-Net folds of 30 classes: peak memory beside the size of one fold.

Run it from Testing/: python -m benchmarks.assess [--size X Y Z]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.lib import format as npy_format

from benchmarks.timing import measure_command, print_row, print_table_header

FOLD_COUNT, CLASS_COUNT = 5, 30
BASELINE = """
import sys, pathlib, numpy
total = numpy.load(sys.argv[1])["probabilities"]
for path in sys.argv[2:]:
    total += numpy.load(path)["probabilities"]
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def write_fold(directory, shape, seed):
    """Disjoint balls on a 2 x 3 x 5 lattice, written one channel at a time."""
    directory.mkdir()
    cell = np.array(shape) // (2, 3, 5)
    offsets = np.indices(cell).T - cell / 2
    rng, blocks = np.random.default_rng(seed), []
    labels, background = np.zeros(shape, np.uint8), np.ones(shape, np.float32)
    for label, index in enumerate(np.ndindex(2, 3, 5), 1):
        box = tuple(map(slice, index * cell, np.add(index, 1) * cell))
        distances = np.linalg.norm(offsets + rng.normal(0, 0.7, 3), axis=-1).T
        blocks.append((box, np.clip(0.5 + (0.3 * cell.min() - distances) / 4, 0, 1).astype(np.float32)))
        labels[box], background[box] = label * (blocks[-1][1] > 0.5), 1 - blocks[-1][1]
    archive = zipfile.ZipFile(directory / "case.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("probabilities.npy", "w", force_zip64=True) as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (CLASS_COUNT + 1, *shape)}
        npy_format.write_array_header_1_0(stream, header)
        stream.write(background.tobytes())
        for box, values in blocks:
            channel = np.zeros(shape, np.float32)
            channel[box] = values
            stream.write(channel.tobytes())
    sitk.WriteImage(sitk.GetImageFromArray(labels), directory / "case.nii.gz")
    names = {"background": 0} | {f"organ{label}": label for label in range(1, CLASS_COUNT + 1)}
    (directory / "dataset.json").write_text(json.dumps({"labels": names}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=3, default=(256, 256, 100))
    size = parser.parse_args().size
    fold_mb = (CLASS_COUNT + 1) * 4 * np.prod(size) / 2**20
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        folds = [root / f"fold_{index}" for index in range(FOLD_COUNT)]
        for seed, directory in enumerate(folds):
            write_fold(directory, tuple(size[::-1]), seed)
        scan = shutil.copy(folds[0] / "case.nii.gz", root / "case_0000.nii.gz")
        print_table_header(f"30 classes on {size} voxels; one fold is {fold_mb:.0f} MB", "Run", "Peak MB", "Folds")
        for count in (1, FOLD_COUNT):
            _, peak_mb = measure_command("assess", scan, *folds[:count], "-o", root / f"output_{count}")
            print_row(f"assess, {count} of 5 folds", peak_mb, float(peak_mb / fold_mb))
        command = [sys.executable, "-c", BASELINE, *(directory / "case.npz" for directory in folds)]
        peak_mb = float(subprocess.check_output(command)) / 1024
        print_row("numpy.load and a running sum", peak_mb, float(peak_mb / fold_mb))


if __name__ == "__main__":
    main()
