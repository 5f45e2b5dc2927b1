"""A synthetic ensemble for the phantom. Its findings need no inference, and do not change with the shipped weights."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from bayesqa.demo.phantom import draw_phantom

_BULGE_RADIUS_MM = 12


def write_ensemble(directory: Path) -> list[Path]:
    """Write two probability images of the gland, of which one bulges on the left and on the right."""
    scan, gland = draw_phantom()
    mask = gland.resample_to(scan.grid)
    indices, bulging = np.argwhere(mask), mask.copy()
    offsets = np.moveaxis(np.indices(mask.shape), 0, -1)
    for x in (indices[:, 2].min(), indices[:, 2].max()):
        center = (*indices.mean(0)[:2], x)
        bulging |= np.linalg.norm((offsets - center) * scan.grid.spacing_zyx, axis=-1) < _BULGE_RADIUS_MM
    paths = [directory / f"fold-{index}" / "prostate.nrrd" for index in range(2)]
    for path, member in zip(paths, (mask, bulging), strict=True):
        path.parent.mkdir()
        sitk.WriteImage(scan.grid.create_image(ndimage.gaussian_filter(member.astype(np.float32), (0.3, 1, 1))), path)
    return paths
