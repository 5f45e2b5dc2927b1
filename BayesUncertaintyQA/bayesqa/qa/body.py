"""The body mask and the midline, for the rules on containment and laterality."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.morphology import fill_between
from bayesqa.core.scan import Scan
from bayesqa.imaging.intensity import compute_body_mask, downsample_by_averaging

_SPACING_MM = (4.0, 4.0, 4.0)
_SKIN_HU, _AIR_HU = -500, -850
_MR_SKIN_FRACTION = 0.08
"""Of the tissue intensity. Low, since tissue far from a coil is dark, and air taken for tissue causes no fault."""
_CLOSING_MM, _TOLERANCE_MM = 16, 4


@dataclass(frozen=True)
class Body:
    region: Contour
    """The body including the airways, dilated by `_TOLERANCE_MM`."""
    midlines: np.ndarray
    """For each slice of `region`, the LPS x of its centroid."""

    def covers_grid(self, grid: Grid) -> np.ndarray:
        """Return the body mask on `grid`. Voxels beyond the coarse grid of `region` count as inside."""
        return resample_array(self.region.mask, self.region.grid, grid, fill=1)

    def get_midline(self, point: np.ndarray) -> float:
        return float(
            np.interp(self.region.grid.physical_to_index(point)[0], np.arange(len(self.midlines)), self.midlines)
        )


def find_body(scan: Scan) -> Body | None:
    """Threshold the intensities of `scan`. A contour called BODY is not used, since it may be wrong too."""
    strides = np.maximum(1, np.floor_divide(2, scan.grid.spacing_zyx)).astype(int)
    sample = scan.voxels[tuple(slice(None, None, stride) for stride in strides)]
    sparse = Grid.from_affine(sample.shape[::-1], scan.grid.affine * [*strides[::-1], 1])
    voxels, grid = downsample_by_averaging(
        resample_array(sample, sparse, sparse.reorient_to_lps()), sparse.reorient_to_lps(), _SPACING_MM
    )
    if voxels.min() < _AIR_HU:
        tissue = voxels > _SKIN_HU
    else:
        voxels -= voxels.min()
        tissue = voxels > _MR_SKIN_FRACTION * np.median(voxels[voxels >= voxels.mean()])
    closing, dilation = (
        [2 * max(1, round(mm / step)) + 1 for step in grid.spacing_zyx] for mm in (_CLOSING_MM / 2, _TOLERANCE_MM)
    )
    inside = compute_body_mask(tissue, grid)
    drawn = np.flatnonzero(inside.any(axis=(1, 2)))
    if not drawn.size:
        return None
    centers = [grid.index_to_physical((index, *ndimage.center_of_mass(inside[index])))[0] for index in drawn.tolist()]
    # Thin parts such as ears and fingers are tissue too, and lungs that the field of view cuts open are within it.
    closed = ndimage.minimum_filter(ndimage.maximum_filter(inside, closing), closing)
    region = ndimage.maximum_filter(closed | tissue | fill_between(inside, axis=1), dilation)
    return Body(Contour("body", region, grid), np.interp(np.arange(len(inside)), drawn, centers))
