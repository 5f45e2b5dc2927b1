import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from bayesqa import InputError
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.discovery import find_cases
from bayesqa.imaging.dicom.dose import read_dose
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.qa.dose_metrics import compute_dose_figures
from shapes import GRID, create_ball, create_contour, create_ct


def test_discovery_separates_patients_in_any_layout(tmp_path):
    for number in range(5):
        organ = create_contour(f"Organ {number}", create_ball((10 * number - 20, 0, 0), 9))
        scan = replace(create_ct(), voxels=create_ct().voxels + number)
        write_export(tmp_path / f"{number}", scan, [organ], f"Phantom^N{number}", "CT")
        (tmp_path / f"{number}/rtstruct.dcm").rename(tmp_path / f"RS{4 - number}")
    cases = find_cases(tmp_path)
    assert len({case.name for case in cases}) == 5
    for number, case in enumerate(cases):
        scan, (organ,), dose = case.read_inputs()
        assert case.patient == f"Phantom, N{number} (PHANTOM-N{number})"
        assert "phantom" not in f"{scan.name}{case.uids}".lower()
        assert (organ.name, scan.voxels.min()) == (f"Organ {number}", -1000 + number)
        assert dose.sample_at([(10 * number - 20, 0, 0)]) == pytest.approx(70, abs=0.5)


def test_unknown_series_is_paired_by_frame_of_reference(data):
    assert [case.read_inputs()[1][0].volume_ml > 1 for case in find_cases(data / "dicom")] == [True, True]


@pytest.mark.parametrize(("key", "cause"), [("PatientID", "another patient"), ("FrameOfReferenceUID", "frame of ref")])
def test_mismatch_rejects_only_its_case(export, scan, key, cause):
    stranger = replace(scan, header=scan.header | {key: "1.2.3"})
    write_rtstruct(export / "other.dcm", stranger, [create_contour("A", create_ball((0, 0, 0), 9))])
    good, bad = sorted(find_cases(export), key=lambda case: bool(case.error_message))
    assert len(good.read_inputs()[1]) == 3
    with pytest.raises(InputError, match=cause):
        bad.read_inputs()


def test_patient_without_contours_is_reported(export, caplog):
    find_cases(export)
    assert not caplog.text
    write_export(
        export / "second", create_ct(), [create_contour("A", create_ball((0, 0, 0), 9))], "Phantom^Second", "CT"
    )
    (export / "second/rtstruct.dcm").unlink()
    assert len(find_cases(export)) == 1
    assert "no contours fit it" in caplog.text


def test_dose_of_other_patient_is_rejected(export, edit):
    edit(export / "rtdose.dcm", PatientID="other")
    good, bad = sorted(find_cases(export), key=lambda case: bool(case.error_message))
    assert not good.dose_files
    assert "is of another patient" in bad.error_message


def test_plan_total_is_selected_and_tie_is_rejected(export, edit, caplog):
    shutil.copy(export / "rtdose.dcm", export / "a.dcm")
    edit(export / "a.dcm", SOPInstanceUID="1.2.3", DoseSummationType="BEAM")
    assert find_cases(export)[0].dose_files == (export / "rtdose.dcm",)
    edit(export / "a.dcm", DoseSummationType="PLAN")
    assert find_cases(export)[0].dose_files == ()
    assert "without a dose" in caplog.text


@pytest.mark.parametrize("length", [600, 1500, 9000])
def test_truncated_structure_set_is_reported(export, length):
    (export / "rtstruct.dcm").write_bytes((export / "rtstruct.dcm").read_bytes()[:length])
    (case,) = find_cases(export)
    with pytest.raises(InputError, match="cut off"):
        case.read_inputs()


def test_dose_is_independent_of_frame_order(export, scan, edit):
    points = GRID.index_to_physical(np.argwhere(create_ball((5, 5, 5), 20)))
    expected, dataset = read_dose(export / "rtdose.dcm", scan).sample_at(points), pydicom.dcmread(export / "rtdose.dcm")
    offsets = np.array(dataset.GridFrameOffsetVector)
    edit(
        export / "rtdose.dcm",
        PixelData=dataset.pixel_array[::-1].tobytes(),
        GridFrameOffsetVector=list(-offsets),
        ImagePositionPatient=list(np.add(dataset.ImagePositionPatient, (0, 0, offsets[-1]))),
    )
    assert read_dose(export / "rtdose.dcm", scan).sample_at(points) == pytest.approx(expected, abs=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_dose_figures_match_dicompyler(tmp_path, monkeypatch):
    # It still imports this function under the name that pydicom 3 dropped.
    monkeypatch.setattr("pydicom.dicomio.read_file", pydicom.dcmread, raising=False)
    dvhcalc = pytest.importorskip("dicompylercore.dvhcalc")
    # It samples at the dose's own voxels, so it is an oracle only where those are the scan's.
    grid = GRID.with_spacing((3, 3, 3))
    organs = [create_contour(f"At {x}", create_ball((x, 2, 1), 16, grid), grid) for x in (0, 25, -40)]
    write_export(tmp_path, create_ct(grid), organs, modality="CT")
    _, contours, dose = find_cases(tmp_path)[0].read_inputs()
    for each in contours:
        expected = dvhcalc.get_dvh(str(tmp_path / "rtstruct.dcm"), str(tmp_path / "rtdose.dcm"), each.label)
        assert compute_dose_figures(dose, each) == pytest.approx(
            (expected.mean, expected.statistic("D0.03cc").value), rel=0.02
        )
