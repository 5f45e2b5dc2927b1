"""Seeded train, validation and test splits, grouped by patient."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from bayesqa.core.tables import normalize_column_name
from bayesqa.datasets.case import TEST, TRAIN, VAL, DatasetCase

_HELD_OUT_FRACTION = 0.15
_MIN_PATIENTS = {VAL: 3, TEST: 6}
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "tr"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "va"), VAL),
    **dict.fromkeys(("test", "testing", "ts"), TEST),
}


def parse_split(text: str) -> tuple[str, str]:
    """Parse "test promise12" into the split and the test set. Both are empty if `text` names no split."""
    word, _, rest = normalize_column_name(text).partition("_")
    split = _SPELLINGS.get(word, "")
    return (split, rest) if split == TEST or not rest else ("", "")


def shuffle_patients(cases: Sequence[DatasetCase], seed: int) -> list[str]:
    """Order the patient keys by a seeded hash, which is portable and stable when cases are added."""
    patient_keys = {case.patient_key for case in cases}
    return sorted(
        patient_keys, key=lambda patient_key: hashlib.sha256(f"{seed} {patient_key}".encode(errors="replace")).digest()
    )


def assign_splits(cases: Sequence[DatasetCase], seed: int, held_out: Sequence[str] = (VAL, TEST)) -> list[DatasetCase]:
    """Give each unassigned case its patient's split, or a random one. Splits that the user gave get no more."""
    splits_by_patient = {case.patient_key: case.split for case in cases if case.split}
    patient_keys = [
        patient_key for patient_key in shuffle_patients(cases, seed) if patient_key not in splits_by_patient
    ]
    count = len(patient_keys)
    for split in held_out:
        if split not in splits_by_patient.values() and count >= _MIN_PATIENTS[split]:
            splits_by_patient |= {patient_keys.pop(): split for _ in range(max(1, round(_HELD_OUT_FRACTION * count)))}
    return [replace(case, split=case.split or splits_by_patient.get(case.patient_key, TRAIN)) for case in cases]


def create_folds(cases: Sequence[DatasetCase], count: int, seed: int) -> list[list[DatasetCase]]:
    """The cases held out in each fold of a cross-validation."""
    patient_keys = shuffle_patients(cases, seed)
    return [
        [case for case in cases if case.patient_key in patient_keys[n::count]]
        for n in range(min(count, len(patient_keys)))
    ]


def describe_split_leaks(cases: Sequence[DatasetCase]) -> list[str]:
    """Return an error message for each case whose patient also has a case in another split."""
    first = {case.patient_key: case for case in reversed(cases)}
    return [
        f"{case.name}: it is in {case.split}, but {other.name} of the same patient is in {other.split}. "
        "Put all of a patient's cases in one split."
        for case in cases
        if (other := first[case.patient_key]).split != case.split
    ]
