import shutil
from dataclasses import replace

import numpy as np
import pytest

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import draw_case
from bayesqa.imaging.read_contours import read_contours
from bayesqa.output.reopening import open_case
from bayesqa.output.reviews import save_review
from small_results import CARD, run_small_batch, write_scan


def test_only_approved_contours_become_labels(tmp_path):
    cohort = tmp_path / "cohort"
    run_small_batch([write_scan(tmp_path / f"{name}.nii.gz", seed) for seed, name in enumerate("abcd")], cohort)
    for directory in (cohort, tmp_path / "cohort/a"):
        with pytest.raises(InputError, match=r"no approved review|Review it"):
            read_dataset(directory)

    for name, options in {"a": {"done": True}, "b": {"done": True, "flagged": ["bladder"]}, "c": {}}.items():
        case = open_case(cohort / name)
        gland, bladder = case.contours
        edited = gland.mask.copy()
        edited[:2] = False
        save_review(cohort / name, case, [replace(gland, mask=edited), bladder], {}, "Reviewer", **options)
    dataset = read_dataset(cohort)
    assert dataset.structures == CARD.structures
    volumes = {case.name: [c and c.volume_ml for c in dataset.load_case(case)[1]] for case in dataset.cases}
    assert volumes == {"a": pytest.approx([0.6, 0.064]), "b": [pytest.approx(0.6), None]}


def test_export_is_paired_by_uid_and_grouped_by_patient(tmp_path):
    pytest.importorskip("pydicom")
    from bayesqa.demo.export import write_export

    for number, (patient, name) in enumerate([("Ann^A", "Parotid_L"), ("Ann^A", "lt parotid"), ("Bo^B", "Parotid_L")]):
        scan, classes = draw_case([name], "CT", number)
        contours = [Contour.from_mask(name, classes == 1, scan.grid)]
        write_export(tmp_path / f"case {number}", scan, contours, patient, "CT", dose=False)
    dataset = read_dataset(tmp_path)
    assert (dataset.modality, len(dataset.structures)) == ("CT", 1)
    assert [case.patient for case in dataset.cases] == ["patient 1", "patient 1", "patient 2"]
    loaded, [contour] = dataset.load_case(dataset.cases[2])
    assert np.array_equal(contour.resample_to(loaded.grid), classes == 1)


def test_real_rtstruct_is_read_as_labels(data, tmp_path):
    shutil.copytree(data / "dicom/sarcoma-mr", tmp_path / "case", ignore=shutil.ignore_patterns("expected*"))
    dataset = read_dataset(tmp_path)
    dataset.validate_cases()
    assert dataset.modality == "MR"
    scan, [contour] = dataset.load_case(dataset.cases[0])
    [expected] = read_contours(data / "dicom/sarcoma-mr/expected_mask.nii.gz")
    assert np.array_equal(contour.resample_to(scan.grid), expected.resample_to(scan.grid))
