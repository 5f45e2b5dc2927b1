"""A scan in memory."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bayesqa.core.geometry import Grid, resample_array


@dataclass(frozen=True)
class Scan:
    voxels: np.ndarray
    """Finite values, (z, y, x), in the file's own axis order."""
    grid: Grid
    name: str = "scan"
    """Valid as a directory name, and never derived from the patient attributes of the header."""
    header: dict[str, str] = field(default_factory=dict)
    """DICOM attributes by keyword, such as Modality and SeriesInstanceUID. Empty for other formats."""
    source: Path | None = None
    """The file or directory that it was read from."""
    slice_positions: tuple[float, ...] = ()
    """The fractional slice index of each original DICOM slice. Empty for other formats."""

    @property
    def slice_uids(self) -> list[str]:
        """The SOPInstanceUID of each original DICOM slice."""
        return self.header["SOPInstanceUID"].split("\\") if "SOPInstanceUID" in self.header else []

    @property
    def is_resampled(self) -> bool:
        """Whether the voxels were interpolated from a series with mixed slice spacing."""
        return len(self.slice_positions) not in (0, self.grid.shape[0])

    def resample_to(self, grid: Grid) -> np.ndarray:
        return resample_array(self.voxels, self.grid, grid, linear=True)
