"""Small synthetic scans and contours, for the tests of reading and checking."""

import numpy as np
import SimpleITK as sitk

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan

GRID = Grid((75, 61, 24), (2.0, 1.5, 3.0), (-74.0, -45.0, -34.5))


def create_ball(center, radii, grid=GRID):
    """The mask of a ball or an ellipsoid, in LPS mm."""
    points = grid.index_to_physical(np.moveaxis(np.indices(grid.shape), 0, -1))
    return np.square((points - center) / radii).sum(-1) <= 1


def create_contour(name, mask, grid=GRID, **details):
    return Contour.from_mask(name, mask, grid, **details)


def create_ct(grid=GRID):
    """A column of soft tissue in air."""
    noise = np.random.default_rng(0).integers(0, 80, grid.shape)
    return Scan((np.where(create_ball((0, 0, 0), (62, 36, 1e6), grid), 0, -1000) + noise).astype(np.int16), grid)


def create_overlapping_contours(count, grid=GRID):
    """Each has a hole and a second part."""
    random = np.random.default_rng(1)
    contours = []
    for number in range(count):
        center, radii = random.uniform(-12, 12, 3), random.uniform(10, 18, 3)
        mask = create_ball(center, radii, grid) & ~create_ball(center, radii / 3, grid) | create_ball(
            np.add(center, (30, 0, 0)), 5, grid
        )
        contours.append(create_contour(f"Organ {number}", mask, grid, color=tuple(random.integers(0, 256, 3).tolist())))
    return contours


def write_image(path, array, grid=GRID):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(grid.create_image(array), path)
    return path


def write_masks(directory, **masks):
    for name, mask in masks.items():
        write_image(directory / f"{name}.nii.gz", mask)
    return directory
