"""One labeled case on disk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.files import get_image_extension, read_image
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import get_frames, read_scan

TRAIN, VAL, TEST = "train", "val", "test"


@dataclass(frozen=True)
class DatasetCase:
    name: str
    image: Path
    labels: Path
    split: str = ""
    test_set: str = ""
    """The name of its test set, if the test split has several."""
    site: str = ""
    patient: str = ""
    unlabeled: tuple[str, ...] = ()
    """Structures that are treated as not annotated, even if the label file has them."""
    absent: tuple[str, ...] = ()
    """Structures that this patient does not have, so that training counts their voxels as background."""
    source_index: int = 0
    """Index of its data set, where several are combined."""

    @property
    def patient_key(self) -> str:
        """Cases with equal keys are assigned to the same split."""
        return (self.patient or f"case {self.name}").casefold()

    def read_scan_and_contours(self) -> tuple[Scan, list[Contour]]:
        scan = read_scan(self.image)
        contours = read_contours(self.labels, scan)
        self._require_geometry(scan, contours)
        return scan, contours

    def read_contours(self) -> list[Contour]:
        """Read the contours, without the scan if their format allows it."""
        return (
            read_contours(self.labels)
            if self.labels.is_dir() or get_image_extension(self.labels)
            else self.read_scan_and_contours()[1]
        )

    def _require_geometry(self, scan: Scan, contours: list[Contour]) -> None:
        """Reject a label map that has the scan's size but not its geometry, as scripts often save one."""
        if not contours or not get_image_extension(self.labels):
            return
        grid = contours[0].grid
        corners = scan.grid.physical_to_index(grid.index_to_physical(np.array([(0, 0, 0), grid.shape, *np.eye(3)])))
        is_aligned = np.allclose(corners, corners.round(), atol=0.2)
        if is_aligned and np.allclose(sorted(grid.spacing), sorted(scan.grid.spacing), rtol=0.01):
            return
        label_grid = get_frames(read_image(self.labels), self.name)[1]
        if label_grid.size == scan.grid.size:
            raise InputError(
                f"{self.labels.name} has the scan's size but another spacing, origin or direction. "
                "Save it again with the scan's geometry."
            )
