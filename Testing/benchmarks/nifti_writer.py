"""CPU time to write the maps of a 512 x 512 x 160 CT result, with `bayesqa.output.nifti` and with SimpleITK.

Run it from Testing/: python -m benchmarks.nifti_writer
"""

import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from bayesqa.core.geometry import Grid, resample_array
from bayesqa.output import nifti
from benchmarks.cpu_time import measure_call
from benchmarks.timing import print_row, print_table_header

SCAN_GRID = Grid((512, 512, 160), (1.0, 1.0, 2.5), (0.0, 0.0, 0.0), tuple(np.eye(3).ravel()))
RESULT_GRID = SCAN_GRID.crop_to_box((slice(70, 130), slice(170, 330), slice(176, 336)))


def create_maps():
    """Synthetic labels, findings, entropy and risk of one large organ. The last two are noisy near its surface."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in RESULT_GRID.shape), indexing="ij")
    distance = np.sqrt(z**2 + y**2 + x**2) - 0.7
    noise = np.random.default_rng(0).uniform(0.5, 1, RESULT_GRID.shape)
    entropy = (np.clip(1 - np.abs(distance) / 0.1, 0, 1) * noise).astype(np.float32)
    return [(distance < 0).astype(np.uint8), (entropy > 0.9).astype(np.uint8), entropy, entropy**2]


def write_sparse(directory, maps):
    for index, values in enumerate(maps):
        write = nifti.write_labels if values.dtype == np.uint8 else nifti.write_quantized_map
        write(directory / f"{index}.nii.gz", values, RESULT_GRID, SCAN_GRID)


def write_with_simpleitk(directory, maps):
    for index, values in enumerate(maps):
        image = SCAN_GRID.create_image(resample_array(values, RESULT_GRID, SCAN_GRID))
        sitk.WriteImage(image, directory / f"{index}.nii.gz", useCompression=True, compressionLevel=1)


def main():
    maps = create_maps()
    print_table_header("Writing four maps of a 512 x 512 x 160 CT", "Writer", "CPU seconds", "MB")
    for name, write in (("bayesqa", write_sparse), ("SimpleITK", write_with_simpleitk)):
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            cpu_seconds = measure_call(lambda write=write, directory=directory: write(directory, maps), 2)
            print_row(name, cpu_seconds, sum(path.stat().st_size for path in directory.iterdir()) / 1e6)


if __name__ == "__main__":
    main()
