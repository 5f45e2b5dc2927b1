"""The phantom on disk."""

from pathlib import Path

import numpy as np

from bayesqa.demo.phantom import draw_phantom
from bayesqa.output.nifti import Part, write_labels
from bayesqa.output.result_directory import create_staging_directory


def write_phantom(directory: Path) -> tuple[Path, Path]:
    """The paths of the scan and of its true gland. Files that are there already are left as they are."""
    scan, gland = draw_phantom()
    paths = directory / f"{scan.name}.nii.gz", directory / f"{scan.name}-truth.nii.gz"
    parts: tuple[Part, Part] = (scan.voxels.astype(np.uint16), scan.grid), (gland.mask.view(np.uint8), gland.grid)
    for path, (values, grid) in zip(paths, parts, strict=True):
        if not path.exists():
            with create_staging_directory(path) as stage:
                write_labels(stage / path.name, values, grid, scan.grid)
                (stage / path.name).rename(path)
    return paths
