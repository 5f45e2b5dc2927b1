"""Reading RT dose files."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from bayesqa.core.case_warnings import record_warning, report_warning
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import common
from bayesqa.imaging.dicom.identity import require_matching_scan
from bayesqa.imaging.dicom.parsing import describe_object, get_integer, get_numbers, get_text, read_dataset
from bayesqa.imaging.dicom.slice_spacing import compute_regular_slice_count, interpolate_slices
from bayesqa.imaging.files import require_size_limit

_POSITION_TOLERANCE = 0.1
_logger = logging.getLogger(__name__)


def read_total_dose(paths: Sequence[Path], scan: Scan, case_name: str) -> Dose | None:
    """Return the sum of the doses in `paths`. If one is unusable, log the reason and return None."""
    try:
        doses = [read_dose(path, scan) for path in paths]
        return _sum_doses(doses) if doses else None
    except InputError as error:
        warn_of_unusable_dose(case_name, error)
        return None


def warn_of_unusable_dose(case_name: str, error: InputError) -> None:
    _logger.warning("%s is checked without a dose. %s", case_name, error)
    record_warning(f"The case is checked without a dose. {error}")


def require_absolute_dose(dataset: Dataset) -> None:
    """Raise InputError unless DoseUnits and DoseType describe an absolute dose."""
    description = describe_object(dataset)
    if (units := get_text(dataset, "DoseUnits")).upper() != "GY":
        raise InputError(f"{description} has DoseUnits {units!r}; expected 'GY'. Export the absolute dose.")
    if (dose_type := get_text(dataset, "DoseType")).upper() not in ("", "PHYSICAL", "EFFECTIVE"):
        raise InputError(f"{description} has DoseType {dose_type!r}; expected 'PHYSICAL' or 'EFFECTIVE'.")


def read_dose(path: Path, scan: Scan) -> Dose:
    """Read one file's dose grid. `dose_selection` decides whether it is a plan's total."""
    dataset = read_dataset(path)
    description = describe_object(dataset)
    if dataset.Modality != "RTDOSE":
        raise InputError(f"The dose file has Modality {dataset.Modality!r}; expected 'RTDOSE'.")
    require_matching_scan(dataset, scan.header)
    require_absolute_dose(dataset)
    size = [get_integer(dataset, keyword, description) for keyword in ("Columns", "Rows", "NumberOfFrames")]
    # The offsets are relative either to the first frame or to the patient's origin.
    offsets_mm = get_numbers(dataset, "GridFrameOffsetVector", description, size[2])
    offsets_mm, gaps_mm = offsets_mm - offsets_mm[0], np.diff(offsets_mm)
    if size[2] < 2 or not ((gaps_mm > 0).all() or (gaps_mm < 0).all()):
        raise InputError(f"{description} is not a 3D dose; expected a monotonic GridFrameOffsetVector.")
    (scaling,) = get_numbers(dataset, "DoseGridScaling", description, 1)
    if scaling <= 0:
        raise InputError(f"{description} has DoseGridScaling {scaling:g}; expected a positive number.")
    is_regular = np.abs(offsets_mm - np.linspace(0, offsets_mm[-1], size[2])).max() < _POSITION_TOLERANCE * abs(
        gaps_mm.mean()
    )
    slice_count = size[2] if is_regular else compute_regular_slice_count(np.abs(offsets_mm))
    affine = common.read_plane_affine(dataset, description)
    affine[:3, 2] *= offsets_mm[-1] / (slice_count - 1)
    grid = Grid.from_affine((*size[:2], slice_count), affine)
    require_size_limit(grid.size, description)
    gray = np.multiply(common.decode_pixels(dataset), float(scaling), dtype=np.float32).reshape(size[::-1])
    if not is_regular:
        gray = interpolate_slices(list(gray), offsets_mm / offsets_mm[-1] * (slice_count - 1), slice_count)
    if get_text(dataset, "DoseType").upper() == "EFFECTIVE":
        report_warning(f"{description} has DoseType EFFECTIVE: the dose figures are biologically weighted.")
    return Dose(gray, grid)


def _sum_doses(doses: Sequence[Dose]) -> Dose:
    """Sum on the first grid. The total is NaN, as beyond any dose grid, where a term was not calculated."""
    grid = doses[0].grid
    terms = [resample_array(dose.gray, dose.grid, grid, linear=True, fill=np.nan) for dose in doses[1:]]
    return Dose(sum(terms, doses[0].gray), grid)
