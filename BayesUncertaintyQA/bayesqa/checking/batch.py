"""The options of one `check` command, applied to each of its cases."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from bayesqa.checking.cases import CheckInput
from bayesqa.checking.checker import create_task_without_model
from bayesqa.checking.model_selection import AUTO, ModelChoice, load_shipped_models
from bayesqa.checking.source_calibration import SourceCalibration, assign_conventions, require_matching_sources
from bayesqa.checking.source_directory import SourceDirectory
from bayesqa.checking.workflow import check
from bayesqa.core.case_warnings import collect_warnings
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import Task
from bayesqa.core.progress import Progress
from bayesqa.core.result import Result
from bayesqa.output.batch_item import BatchItem, CaseInputs, hash_contours
from bayesqa.predictors.model_directory import Model
from bayesqa.qa.opinions import OpinionSource
from bayesqa.qa.protocol import Protocol
from bayesqa.terminology.matching import match_structures, normalize_name


@dataclass(frozen=True)
class _CheckInputs(CaseInputs):
    sources: Sequence[OpinionSource] = ()
    warnings: Sequence[str] = ()


@dataclass
class CheckSettings:
    model: ModelChoice = AUTO
    against: Sequence[Path] = ()
    calibrations: Sequence[SourceCalibration] = ()
    protocol: Protocol | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further keyword arguments of `check`."""

    def __post_init__(self) -> None:
        if missing := [path for path in self.against if not path.exists()]:
            raise InputError(f"--against {missing[0]} does not exist. Check the path.")
        require_matching_sources(self.calibrations, len(self.against))

    def create_task(self) -> Task:
        """For the fingerprint. That of "auto" covers all shipped models, so it does not change with a case's names."""
        if isinstance(self.model, Model):
            return self.model.card
        cards = [model.card for model in load_shipped_models()] if self.model == AUTO else []
        content = json.dumps([(card.weights_sha256, card.calibration.to_json()) for card in cards])
        return replace(create_task_without_model("CT"), weights_sha256=hashlib.sha256(content.encode()).hexdigest())

    def describe_options(self) -> dict[str, Any]:
        """The options of `check` alone that change a result, as JSON values."""
        ranges = self.protocol.ranges.items() if self.protocol else ()
        limits = sorted((key.structure, key.measure, key.other, each.minimum, each.maximum) for key, each in ranges)
        return {
            "against": len(self.against),
            "calibrations": [calibration.to_json() for calibration in self.calibrations],
            "protocol": self.protocol and [sorted(self.protocol.expected), limits],
        }

    def index_sources(self, *, is_cohort: bool) -> list[SourceDirectory]:
        return [SourceDirectory(path, number, is_cohort) for number, path in enumerate(self.against, 1)]

    def create_items(self, cases: Sequence[CheckInput], *, is_cohort: bool) -> list[BatchItem]:
        directories = self.index_sources(is_cohort=is_cohort)
        scan_count = len({case.uids.get("SeriesInstanceUID") or case.name for case in cases})
        if scan_count == 1:
            directories = [each.select_single_set(cases) for each in directories]
        for directory in directories:
            directory.require_any_set(cases)
        return [self.create_item(case, directories) for case in cases]

    def create_item(self, case: CheckInput, directories: Sequence[SourceDirectory]) -> BatchItem:
        files = {"contours": case.contours} | ({"dose": case.sources["dose"]} if "dose" in case.sources else {})
        return BatchItem(case.name, case.sources, partial(self._read_inputs, case, directories), case.identity, files)

    def check_inputs(self, inputs: CaseInputs, progress: Progress) -> Result:
        assert isinstance(inputs, _CheckInputs)
        return check(
            inputs.scan,
            inputs.contours,
            self.model,
            against=inputs.sources,
            calibration=[each for each in self.calibrations if each.is_model],
            protocol=self.protocol,
            dose=inputs.dose,
            names=self.names,
            input_warnings=inputs.warnings,
            progress=progress,
            **self.options,
        )

    def _read_inputs(self, case: CheckInput, directories: Sequence[SourceDirectory]) -> CaseInputs:
        with collect_warnings() as warnings:
            scan, contours, dose = case.open()
            found = [directory.read_source(case, scan) for directory in directories]
        sources = assign_conventions(found, self.calibrations)
        structures = self.model.card.structures if isinstance(self.model, Model) else ()
        matching = match_structures(structures, contours, self.names).select_matched([each.name for each in contours])
        # Answers on other cases' names must not outdate this result, and `matching` covers those on `structures`.
        used_names = {
            normalize_name(each.name) for group in (contours, *(s.contours for s in sources)) for each in group
        }
        covered = {structure.name for structure in structures}
        extras = {
            "names": {k: v for k, v in self.names.items() if normalize_name(k) in used_names and v not in covered},
            "against": [hash_contours(source.contours) for source in sources],
            "warnings": warnings,
        }
        settings = {"matching": matching, **case.uids, **{key: value for key, value in extras.items() if value}}
        return _CheckInputs(scan, contours, (), dose, settings, case.uids, sources, warnings)
