"""Select the cases to score, excluding the scans and the patients that a model was trained on."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bayesqa.core import schema
from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import ModelCard
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.scan import Scan
from bayesqa.core.tables import read_table
from bayesqa.datasets import case_list
from bayesqa.datasets.case import TEST, VAL, DatasetCase
from bayesqa.datasets.dataset import Dataset
from bayesqa.imaging.perceptual_hash import compute_perceptual_hash, has_similar_hash
from bayesqa.predictors.model_directory import Model

ALL = "all"
_SEEN = "the model or its parent was trained on this scan"
_CALIBRATED = "the model was calibrated on this scan"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseSelection:
    dataset: Dataset
    """Holds just the cases to score, and the structures that all the models have."""
    digests: dict[str, str]
    """A hash of each case's scan and contours, which is part of the key of its cached scores."""
    left_out: dict[str, str]
    """The reason for each excluded case."""


def select_cases(
    dataset: Dataset, models: Sequence[Model], split: str | None = None, progress: Progress = ignore_progress
) -> CaseSelection:
    """Validate and select the cases of `split`: by default the test split, or all if the user gave none."""
    cards = [model.card for model in models]
    dataset = _get_shared_structures(dataset, cards)
    cases, left_out = _list_candidate_cases(dataset, models, split)
    seen = [each for card in cards for each in card.seen_cases]
    # Validation cases are scored on request, and are then labelled as such.
    calibrated = [each for card in cards if split != VAL for each in card.training.get("calibration_cases", ())]
    digests: dict[str, str] = {}
    signatures: dict[DatasetCase, str] = {}

    def visit_case(case: DatasetCase, scan: Scan, contours: list[Contour | None]) -> None:
        scan_hash = compute_perceptual_hash(scan)
        # One scan under two names is one patient, whatever the case list says.
        duplicate = next(
            (other for other, other_hash in signatures.items() if has_similar_hash(scan_hash, [other_hash])), None
        )
        signatures[replace(case, patient=duplicate.patient_key) if duplicate else case] = scan_hash
        grids = [schema.GRID.format_instance("Grid", contour.grid) if contour else "None" for contour in contours]
        digest = hashlib.sha256(
            f"{scan_hash} {schema.GRID.format_instance('Grid', scan.grid)} [{', '.join(grids)}]".encode()
        )
        for array in (scan.voxels, *(contour.mask for contour in contours if contour)):
            digest.update(array.tobytes())
        digests[case.name] = digest.hexdigest()
        if has_similar_hash(scan_hash, seen):
            left_out[case.name] = _SEEN
        elif has_similar_hash(scan_hash, calibrated):
            left_out[case.name] = _CALIBRATED
        elif not any(contours):
            left_out[case.name] = "it has no contour of the model's structures"

    dataset.validate_cases(visit_case, cases, progress, allow_empty=True)
    trained_patients = {case.patient_key for case in signatures if left_out.get(case.name) == _SEEN}
    for case in signatures:
        if case.patient_key in trained_patients:
            left_out.setdefault(case.name, "the model was trained on another scan of this patient")
    kept = tuple(case for case in signatures if case.name not in left_out)
    reasons = [
        f"{list(left_out.values()).count(reason)} because {reason}" for reason in dict.fromkeys(left_out.values())
    ]
    if not kept:
        raise InputError(
            f"{dataset.name} has no case to score: {'; '.join(reasons) or f'none is in the split {split}'}. "
            "Give contoured cases that the model has not seen."
        )
    if reasons:
        _logger.warning("Cases kept out of the scores: %s.", "; ".join(reasons))
    return CaseSelection(replace(dataset, cases=kept), {case.name: digests[case.name] for case in kept}, left_out)


def _get_shared_structures(dataset: Dataset, cards: Sequence[ModelCard]) -> Dataset:
    """Restrict `dataset` to the structures of all `cards`, so that their means are comparable."""
    views = [dataset.map_to_structures(card.structures) for card in cards]
    for card in cards:
        if card.modality != dataset.modality:
            raise InputError(
                f"{dataset.name} holds {dataset.modality}, and {card.name} is for {card.modality}. Change the model."
            )
    unshared = tuple(s for s in dataset.structures if any(s in view.others for view in views))
    shared = tuple(s for s in dataset.structures if s not in unshared)
    if not shared:
        raise InputError("The models have no structure in common. Evaluate each on its own.")
    return replace(dataset, structures=shared, others=(*unshared, *dataset.others))


def _list_candidate_cases(
    dataset: Dataset, models: Sequence[Model], split: str | None
) -> tuple[list[DatasetCase], dict[str, str]]:
    if split is None and TEST in dataset.declared_splits:
        split = TEST
    if split not in (None, ALL):
        return dataset.get_split(str(split)), {}
    left_out: dict[str, str] = {}
    for model in models:
        # A model that was trained on this data set has recorded its random split.
        record = model.directory / case_list.FILE_NAME
        if split is None and model.card.training.get("data_set") == dataset.name and record.is_file():
            splits = {row["case"]: row["split"] for row in read_table(record, ["case", "split"])}
            if TEST in splits.values():
                used = [case.name for case in dataset.cases if splits.get(case.name) == VAL]
                left_out |= dict.fromkeys(used, _CALIBRATED)
    cases = [case for case in dataset.cases if case.name not in left_out]
    return [case if case.split in dataset.declared_splits else replace(case, split="") for case in cases], left_out
