from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesqa.core.errors import InputError
from bayesqa.datasets.case import DatasetCase
from bayesqa.datasets.case_list import write_case_list
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.splits import assign_splits, create_folds, describe_split_leaks
from bayesqa.datasets.synthetic import write_synthetic_dataset


def create_cases(patients):
    return [DatasetCase(str(number), Path(), Path(), patient=str(patient)) for number, patient in enumerate(patients)]


def apply_case_list_text(directory, text):
    write_synthetic_dataset(directory, 3, organs=["brainstem", "parotid_left", "parotid_right"], modality="CT")
    (directory / "cases.csv").write_bytes(text.encode())
    return read_dataset(directory)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=30), st.integers(0, 99))
def test_splits_and_folds_group_by_patient(patients, seed):
    cases = create_cases(patients)
    assert not describe_split_leaks(assign_splits(cases, seed))
    parts = create_folds(cases, 5, seed)
    assert sorted(case.name for part in parts for case in part) == sorted(case.name for case in cases)
    assert sum(len({case.patient for case in part}) for part in parts) == len(set(patients))


def test_split_depends_only_on_seed():
    cases = create_cases(range(40))
    assert Counter(case.split for case in assign_splits(cases, 0)) == {"train": 28, "val": 6, "test": 6}
    assert assign_splits(cases[::-1], 0)[::-1] == assign_splits(cases, 0) != assign_splits(cases, 1)


def test_recorded_split_is_reproduced(tmp_path):
    first = read_dataset(write_synthetic_dataset(tmp_path, 7), seed=3)
    write_case_list(tmp_path / "cases.csv", first.cases)
    assert read_dataset(tmp_path, seed=4).cases == first.cases


def test_case_list_reads_spreadsheet_export(tmp_path):
    dataset = apply_case_list_text(
        tmp_path,
        "\ufeffCase;Split;Site;Patient ID;Unlabeled\r\n;;;;\r\n"
        'SYNTHETIC_02;Validation;Delft;a;"Parotid-Lt; BRAIN STEM"\r\n'
        "synthetic_00.nii.gz;Test Delft;Delft;b;brainstem parotid_right\r\nsynthetic_01;exclude;;;\r\n",
    )
    assert [(c.name, c.split, c.test_set, c.site, c.patient) for c in dataset.cases] == [
        ("synthetic_02", "val", "", "Delft", "a"),
        ("synthetic_00", "test", "delft", "Delft", "b"),
    ]
    known = [[contour.name for contour in dataset.load_case(case)[1] if contour] for case in dataset.cases]
    assert known == [["parotid_right"], ["parotid_left"]]


def test_case_list_errors_are_all_reported(tmp_path):
    lines = [
        "case,split,patient,unlabelled",
        "synthetic_00,train,a,liver",
        "synthetic_01,test,a,",
        "synthetic_02,tran,,",
    ]
    with pytest.raises(InputError, match="5 problems") as refusal:
        apply_case_list_text(tmp_path, "\n".join([*lines, "synthetic_09,val,,", "synthetic_00,val,,"])).validate_cases()
    for cause in ("'liver'", "same patient", "line 4: split is 'tran'", "line 5: case 'synthetic_09'", "listed twice"):
        assert cause in str(refusal.value)
