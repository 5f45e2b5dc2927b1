"""The batch items of `bayesqa assess`: each scan with its predictions."""

import logging
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import Task
from bayesqa.core.progress import Progress
from bayesqa.core.result import Result
from bayesqa.imaging.files import sanitize_file_name
from bayesqa.imaging.read_scan import get_scan_name, read_scan
from bayesqa.output.batch_item import BatchItem, CaseInputs, list_scans, read_inputs
from bayesqa.predictors.external.calibration_file import CalibrationFile
from bayesqa.predictors.external.cases import FIRST_CHANNEL_SUFFIX, PredictionDirectories, get_case_key, get_case_name
from bayesqa.predictors.external.predictor import DEFAULT_NAME, UNCALIBRATED_NOTICE, ExternalPredictor
from bayesqa.predictors.external.sources import list_source_files
from bayesqa.terminology.name_maps import load_known_names
from bayesqa.workflows.assess import assess

_CHUNK_BYTES = 2**20
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AssessInputs(CaseInputs):
    predictor: ExternalPredictor = field(kw_only=True)
    """The predictions are read only when the case is computed, so that one case is in memory at a time."""


@dataclass(frozen=True)
class AssessBatch:
    """The fields are the options of the command."""

    sensitivity: float
    calibration: CalibrationFile | None = None
    dataset_json: Path | None = None
    name_map: Path | None = None
    reference: Path | None = None

    @property
    def task(self) -> Task:
        """What is known of the predictor before any prediction is read."""
        if self.calibration:
            return self.calibration.task
        return Task(
            name=DEFAULT_NAME, method="", modality="", structures=(), tolerance_mm=0, description=UNCALIBRATED_NOTICE
        )

    def list_items(self, scan_path: Path, prediction_paths: Sequence[Path]) -> list[BatchItem]:
        """`scan_path` is one scan, or a directory of scans. Then each of `prediction_paths` is a directory of cases."""
        names, scan_paths = load_known_names(self.name_map), _list_case_scans(scan_path, prediction_paths)
        directories = None
        if scan_paths != [scan_path] and (len(scan_paths) > 1 or all(path.is_dir() for path in prediction_paths)):
            directories = PredictionDirectories(prediction_paths)
            _report_unpaired_cases(scan_paths, directories)
        if self.reference and len(scan_paths) > 1:
            raise InputError(f"--reference needs 1 scan; got {len(scan_paths)}. Use `bayesqa compare` for several.")
        # These arguments identify a case across runs, also while one of its predictions is still missing.
        sources = {f"prediction_{number}": path for number, path in enumerate(prediction_paths, 1)}
        return [
            BatchItem(
                get_scan_name(path),
                {"scan": path, **sources},
                partial(self._read_case, path, directories or prediction_paths, names),
            )
            for path in scan_paths
        ]

    def compute_result(self, inputs: CaseInputs, progress: Progress) -> Result:
        assert isinstance(inputs, AssessInputs)
        return assess(inputs.scan, inputs.predictor, sensitivity=self.sensitivity, progress=progress)

    def _read_case(
        self, scan_path: Path, predictions: PredictionDirectories | Sequence[Path], names: Mapping[str, str]
    ) -> AssessInputs:
        paths = (
            predictions.find_paths(get_case_name(scan_path))
            if isinstance(predictions, PredictionDirectories)
            else predictions
        )
        predictor, scan = ExternalPredictor(paths, self.dataset_json, names, self.calibration), read_scan(scan_path)
        files = [file for path in paths for file in list_source_files(path, scan_path)]
        files += [file for file in (self.dataset_json, self.name_map) if file]
        settings = {
            "predictions": [_compute_checksum(file) for file in files if file.is_file()],
            "sensitivity": self.sensitivity,
        }
        reference: Sequence[Contour | None] = ()
        if self.reference:
            reference = read_inputs(scan, predictor.predict(scan).task, self.reference, self.name_map).reference
        return AssessInputs(scan, reference=reference, settings=settings, predictor=predictor)


def _list_case_scans(path: Path, prediction_paths: Sequence[Path]) -> list[Path]:
    """Subdirectories are DICOM cases if predictions are named after them. Only nnU-Net's first channel is listed."""
    if path.is_dir() and all(each.is_dir() for each in prediction_paths):
        subdirectories = sorted(filter(Path.is_dir, path.glob("[!.]*")))
        case_keys = PredictionDirectories(prediction_paths).case_keys
        if any(get_case_key(each.name) in case_keys for each in subdirectories):
            return subdirectories
    paths = list_scans([path])
    names = {get_case_name(each) for each in paths}

    def is_further_channel(name: str) -> bool:
        first_channel_name = re.sub(r"_\d{4}$", FIRST_CHANNEL_SUFFIX, name)
        return first_channel_name != name and first_channel_name in names

    return [each for each in paths if not is_further_channel(get_case_name(each))]


def _report_unpaired_cases(scan_paths: Sequence[Path], directories: PredictionDirectories) -> None:
    keys = {get_case_key(get_case_name(path)) for path in scan_paths}
    if not keys & directories.case_keys:
        raise InputError(
            f"No prediction is named after a scan, such as {get_case_name(scan_paths[0])}. For one scan, give its own "
            "file or DICOM directory."
        )
    if unpaired := sorted(directories.case_keys - keys):
        _logger.warning("These predictions have no scan and are not assessed: %s", ", ".join(unpaired))


def _compute_checksum(path: Path) -> int:
    """Streamed, since a fold's file can take gigabytes. The name counts, since it may name a structure."""
    checksum = zlib.crc32(sanitize_file_name(path.name).encode())
    try:
        with path.open("rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
    except OSError as error:
        raise InputError(f"A prediction file cannot be read: {error.strerror}. Check its permissions.") from error
    return checksum
