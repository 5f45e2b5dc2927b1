"""The file that `calibrate --against` writes, and its assignment to the second opinions of a check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.schema import Schema
from bayesqa.core.storage import read_json, require_version
from bayesqa.predictors.model_directory import Model
from bayesqa.qa.conventions import EndConvention
from bayesqa.qa.opinions import OpinionSource

FORMAT_VERSION = 1
_CONVENTION = Schema("structure end median_mm min_mm max_mm cases", {"cases": "case_count"})


@dataclass(frozen=True)
class SourceCalibration:
    source: str
    """The name of the model, or of the directory with the source's sets."""
    is_model: bool
    conventions: tuple[EndConvention, ...]

    def to_json(self) -> dict[str, Any]:
        conventions = list(map(_CONVENTION.to_json, self.conventions))
        return {"format_version": FORMAT_VERSION, "source": self.source, "is_model": self.is_model, "ends": conventions}

    @classmethod
    def from_file(cls, path: Path) -> "SourceCalibration":
        content = read_json(path)
        try:
            conventions = tuple(_CONVENTION.from_json(EndConvention, row) for row in content["ends"])
            calibration = cls(content["source"], content["is_model"], conventions)
            is_valid = all(
                c.end in ("inferior", "superior") and c.min_mm <= c.median_mm <= c.max_mm for c in conventions
            )
        except (KeyError, TypeError):
            is_valid = False
        if not is_valid:
            raise InputError(f"{path} is damaged, or is not from `bayesqa calibrate --against`. Write it again.")
        require_version(content, FORMAT_VERSION, path)
        return calibration


def read_calibrations(files: str | Path | Sequence[str | Path | SourceCalibration]) -> list[SourceCalibration]:
    listed = [files] if isinstance(files, str | Path) else files
    return [each if isinstance(each, SourceCalibration) else SourceCalibration.from_file(Path(each)) for each in listed]


def require_matching_sources(calibrations: Sequence[SourceCalibration], source_count: int) -> None:
    count = sum(not calibration.is_model for calibration in calibrations)
    if count > source_count:
        raise InputError(
            f"--calibration gives {count} file(s) for contour sources, and --against gives {source_count} source(s). "
            "Give each file's source first among --against, in the same order."
        )


def assign_conventions(
    sources: Sequence[OpinionSource | None], calibrations: Sequence[SourceCalibration]
) -> list[OpinionSource]:
    """Assign the `calibrations` that are not a model's to the first `sources`, in order. None entries are dropped."""
    require_matching_sources(calibrations, len(sources))
    conventions = [calibration.conventions for calibration in calibrations if not calibration.is_model]
    return [
        replace(source, conventions=conventions[index]) if index < len(conventions) else source
        for index, source in enumerate(sources)
        if source
    ]


def get_model_conventions(model: Model, calibrations: Sequence[SourceCalibration]) -> tuple[EndConvention, ...]:
    return next((each.conventions for each in calibrations if each.is_model and each.source == model.card.name), ())
