import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import stats

import bayesqa
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.imaging.dicom.seg_writer import write_seg
from bayesqa.imaging.read_scan import read_scan
from bayesqa.reports.slices import render_slice
from command_output import read_output_text, read_rows, run_command
from shapes import GRID, create_ball, create_contour, create_ct, write_image, write_masks
from synthetic_exports import create_outlines, write_structure_set

PAROTID, BRAINSTEM = create_ball((25, 0, 0), 14), create_ball((-20, 0, 0), 10)


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def get_dice_by_structure(comparison):
    return {row["structure"]: row["dice"] for row in comparison.scores}


def get_reasons(comparison):
    return {row["structure"] or row["case"]: row["reason"] for row in comparison.unmatched}


@pytest.fixture
def cohorts(tmp_path):
    for index in range(7):
        for name, shift_mm in (("reference", 0), ("good", 0.5 + index / 5), ("poor", 8 + index)):
            directory = tmp_path / name / f"Quillfeather_{index}"
            write_masks(directory, Parotid_L=create_ball((25 + shift_mm, 0, 0), 14), Brainstem=BRAINSTEM)
    (tmp_path / "limits.csv").write_text("structure,measure,limit\nall,dice,0.8\nLt Parotid,hd95,5\n")
    return tmp_path


def run_commissioning(directory, *vendors):
    paths = [directory / name for name in (*vendors, "reference")]
    return run_command("compare", *paths, "--limits", directory / "limits.csv", "-o", directory / "out", "--overwrite")


def test_every_contour_is_scored_or_listed(tmp_path):
    shifted, empty = create_ball((28, 0, 0), 14), np.zeros(GRID.shape, bool)
    test = {"Lt Parotid": shifted, "Lens_L": empty, "Eye_L": PAROTID, "Orbit_L": PAROTID, "Couch": PAROTID}
    write_masks(tmp_path / "a", **test, Chiasm=PAROTID, Cochlea_L=PAROTID, LeftCochlea=PAROTID)
    write_masks(
        tmp_path / "b",
        **dict.fromkeys(("Parotid_L", "Lens_L", "Eye_L", "Mandible", "Cochlea_L"), PAROTID),
        Chiasm=empty,
    )
    comparison = bayesqa.compare(tmp_path / "a", tmp_path / "b", tmp_path / "out")
    expected = {"parotid_left": compute_dice(shifted, PAROTID), "lens_left": 0, "eye_left": 1}
    assert get_dice_by_structure(comparison) == pytest.approx(expected)
    assert sorted(get_reasons(comparison).values()) == [
        "ambiguous name",
        "empty in the reference set",
        *["not in the reference set"] * 2,
        "not in the test set",
    ]
    assert (tmp_path / "out" / "report.html").read_text().count("data:image/jpeg") == 6
    assert run_command("compare", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "out") == 2


def test_label_map_in_another_axis_order_is_matched_through_a_name_map(tmp_path):
    image = sitk.DICOMOrient(GRID.create_image((PAROTID + 2 * BRAINSTEM).astype(np.uint8)), "SRA")
    sitk.WriteImage(image, tmp_path / "labels.nrrd")
    reference = write_masks(tmp_path / "reference", Parotid_L=PAROTID, Brainstem=BRAINSTEM)
    with pytest.raises(bayesqa.InputError, match="--names"):
        bayesqa.compare(tmp_path / "labels.nrrd", reference)
    (tmp_path / "map.csv").write_text("1,parotid_left\n2,Brainstem\n")
    comparison = bayesqa.compare(tmp_path / "labels.nrrd", reference, names=tmp_path / "map.csv")
    assert get_dice_by_structure(comparison) == {"parotid_left": 1, "brainstem": 1}


def test_dose_differences_match_a_linear_gradient(tmp_path):
    x_mm = GRID.index_to_physical(np.moveaxis(np.indices(GRID.shape), 0, -1))[..., 0]
    dose = write_image(tmp_path / "plan.nii.gz", (40 + 0.5 * x_mm).astype(np.float32))
    test, reference = (
        write_image(tmp_path / "a.nrrd", create_ball((29, 0, 0), 14)),
        write_image(tmp_path / "b.nrrd", PAROTID),
    )
    (row,) = bayesqa.compare(test, reference, dose=dose).scores
    assert (row["mean_dose_difference_gy"], row["d003cc_difference_gy"]) == pytest.approx((2, 2), abs=0.011)
    assert row["reference_mean_dose_gy"] == pytest.approx(40 + 0.5 * 25, abs=0.1)


def test_dicom_formats_agree_with_and_without_the_scan(tmp_path):
    export, shifted = tmp_path / "export", create_ball((29, 0, 3), 14)
    write_export(export, create_ct(), [create_contour("Parotid_L", PAROTID)], "Quillfeather^Ann", "CT")
    scan = read_scan(export / "CT")
    (tmp_path / "vendor").mkdir()
    write_rtstruct(tmp_path / "vendor" / "set.dcm", scan, [create_contour("Quillfeather Lt Parotid", shifted)])
    write_seg(tmp_path / "seg.dcm", scan, [create_contour("Parotid_L", shifted)])
    masks, expected = write_masks(tmp_path / "masks", Parotid_L=shifted), compute_dice(shifted, PAROTID)
    (row,) = bayesqa.compare(tmp_path / "vendor", export, tmp_path / "out").scores
    assert row["dice"] == pytest.approx(expected)
    assert row["mean_dose_difference_gy"] < 0
    shutil.copytree(export, tmp_path / "cohort/Quillfeather")
    assert bayesqa.compare(tmp_path / "vendor", tmp_path / "cohort").cases[0].name.startswith("scan-")
    assert "quillfeather" not in read_output_text(tmp_path / "out")
    for test, tolerance in ((tmp_path / "seg.dcm", 1e-9), (masks, 1e-9), (tmp_path / "vendor" / "set.dcm", 0.01)):
        comparison = bayesqa.compare(test, export / "rtstruct.dcm")
        assert get_dice_by_structure(comparison) == pytest.approx({"parotid_left": expected}, abs=tolerance)
    (explicit,) = bayesqa.compare(masks, export / "rtstruct.dcm", scan=export / "CT", dose=export / "rtdose.dcm").scores
    assert explicit["mean_dose_difference_gy"] == row["mean_dose_difference_gy"]
    shutil.rmtree(export / "CT")
    (scanless,) = bayesqa.compare(tmp_path / "vendor", export).scores
    assert scanless["mean_dose_difference_gy"] == pytest.approx(row["mean_dose_difference_gy"], abs=0.3)


@pytest.mark.parametrize("tilt_degrees", [0, 20, 90])
def test_scanless_rtstruct_volume_matches_its_polygons(tmp_path, tilt_degrees):
    outlines = create_outlines("Parotid_L") * (1, 1, 0.5)
    x, y = outlines[..., 0], outlines[..., 1]
    expected_ml = 1.25 * (x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum() / 2000
    cosine, sine = np.cos(np.radians(tilt_degrees)), np.sin(np.radians(tilt_degrees))
    rotated = outlines @ np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])
    path = write_structure_set(tmp_path / "set.dcm", {"Parotid_L": rotated}, 0, approved=True)
    assert bayesqa.compare(path, path).scores[0]["test_volume_ml"] == pytest.approx(expected_ml, rel=0.02)


def test_dicom_cohorts_are_paired_by_uid_and_bad_cases_are_listed(tmp_path):
    for number in range(4):
        outlines = {"Parotid_L": create_outlines("Parotid_L", number)}
        write_structure_set(tmp_path / "reference" / f"{number}.dcm", outlines, number, approved=True)
        write_structure_set(tmp_path / "test" / f"{9 - number}.dcm", outlines, number, approved=False)
    write_structure_set(tmp_path / "test" / "again.dcm", outlines, 3, approved=False, SOPInstanceUID="2.25.9")
    (tmp_path / "test" / "7.dcm").unlink()
    assert run_command("compare", tmp_path / "test", tmp_path / "reference", "-o", tmp_path / "out") == 2
    assert [row["dice"] for row in read_rows(tmp_path / "out" / "structure_scores.csv")] == ["1", "1"]
    reasons = [row["reason"] for row in read_rows(tmp_path / "out" / "unmatched.csv")]
    assert reasons == ["no test set", "several sets for one case"]
    with pytest.raises(bayesqa.InputError, match="PatientID"):
        bayesqa.compare(tmp_path / "test" / "9.dcm", tmp_path / "reference" / "1.dcm")


def test_vendors_get_verdicts_and_paired_tests(cohorts):
    assert run_commissioning(cohorts, "good") == 0
    assert run_commissioning(cohorts, "good", "poor") == 3
    scores = [row for row in read_rows(cohorts / "out" / "structure_scores.csv") if row["structure"] == "parotid_left"]
    good, poor = ([float(row["dice"]) for row in scores if row["vendor"] == f"vendor {n}"] for n in (1, 2))
    verdicts, (paired,) = (
        [
            row
            for row in read_rows(cohorts / "out" / name)
            if (row["structure"], row["measure"]) == ("parotid_left", "dice")
        ]
        for name in ("verdicts.csv", "paired_tests.csv")
    )
    assert [row["verdict"] for row in verdicts] == ["pass", "fail"]
    assert float(verdicts[1]["ci95_low"]) == pytest.approx(stats.ttest_1samp(poor, 0).confidence_interval().low, 1e-4)
    assert float(paired["p"]) == pytest.approx(stats.wilcoxon(good, poor).pvalue)
    assert read_rows(cohorts / "out/structure_scores.csv")[0]["case"] == "Quillfeather_0"


@pytest.mark.parametrize("pattern", ["*_3/Parotid_L.nii.gz", "*/Brainstem.nii.gz", "*_3/*"])
def test_vendor_cannot_pass_with_missing_contours(cohorts, pattern, capsys):
    for path in (cohorts / "good").glob(pattern):
        path.unlink()
    assert run_commissioning(cohorts, "good") == 4
    rows = [row for row in read_rows(cohorts / "out" / "verdicts.csv") if row["verdict"] == "incomplete"]
    assert f"{rows[0]['structure']}, {rows[0]['measure']}: incomplete" in capsys.readouterr().out


def test_cases_of_one_patient_count_once(cohorts):
    rows = "".join(f"Quillfeather_{index},{index // 2}\n" for index in range(7))
    (cohorts / "reference" / "cases.csv").write_text(f"case,patient\n{rows}")
    assert run_commissioning(cohorts, "good") == 4
    assert {row["patients"] for row in read_rows(cohorts / "out" / "verdicts.csv")} == {"4"}


@pytest.mark.parametrize(
    ("file_names", "expected_case_count", "expected_structures"),
    [
        (("Quillfeather_01", "Quillfeather_02"), 2, {"label 1"}),
        (("Quillfeather", "Thistlewood"), 2, {"label 1"}),
        (("Quillfeather_Parotid_L", "Quillfeather_GTV"), 1, {"parotid_left", "GTV"}),
        (("Thistlewood/Brainstem", "Thistlewood/Thistlewood_cyst_4471902"), 1, {"brainstem", "cyst"}),
        (("GTV_Quillfeather", "GTV_Thistlewood"), 2, {"label 1"}),
        (("PTV70", "CTV54"), 1, {"PTV70", "CTV54"}),
    ],
)
def test_file_names_give_the_layout_and_case_names(tmp_path, file_names, expected_case_count, expected_structures):
    for role in ("a", "b"):
        for index, name in enumerate(file_names):
            grid = Grid(GRID.size, GRID.spacing, (0.3 * index * (expected_case_count - 1), 0.0, 0.0))
            write_image(tmp_path / role / f"{name}.nii.gz", PAROTID, grid)
    comparison = bayesqa.compare(tmp_path / "a", tmp_path / "b", tmp_path / "out")
    assert (len(comparison.cases), set(comparison.structures)) == (expected_case_count, expected_structures)
    expected_names = set(file_names) if expected_case_count > 1 else {"b", "Thistlewood"}
    assert {case.name for case in comparison.cases} <= expected_names


def test_ambiguous_directory_needs_a_declared_layout(tmp_path):
    directory = write_masks(tmp_path, Cyst=PAROTID, Stone=BRAINSTEM)
    with pytest.raises(bayesqa.InputError, match="--layout"):
        bayesqa.compare(directory, directory)
    assert bayesqa.compare(directory, directory, layout="set").structures == ["Cyst", "Stone"]
    assert len(bayesqa.compare(directory, directory, layout="cohort").cases) == 2


@pytest.mark.parametrize(("plane", "expected"), [("axial", (1, 1)), ("coronal", (-1, 1)), ("sagittal", (-1, 1))])
def test_planes_are_in_radiological_orientation(plane, expected):
    left_posterior_superior = Contour("", create_ball((8, 8, 8), 15), GRID)
    image = render_slice(GRID, (0, 0, 0), 80, outlines=[left_posterior_superior], plane=plane)
    center = np.argwhere(np.asarray(image).any(-1)).mean(0)
    assert (center - 160) / 4 == pytest.approx(np.multiply(expected, 8), abs=2.5)


def test_commands_do_not_import_torch(tmp_path):
    outlines = {"Parotid_L": create_outlines("Parotid_L")}
    paths = [write_structure_set(tmp_path / "in" / f"{n}.dcm", outlines, 0, approved=bool(n)) for n in range(2)]
    code = (
        "import sys; from bayesqa import cli; a, b, directory, out = sys.argv[1:]\n"
        "assert cli.main(['compare', a, b, '-o', out + '1']) == 0\n"
        "assert cli.main(['monitor', directory, '-o', out + '2']) == 0\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, *paths, tmp_path / "in", tmp_path / "out"], check=True)


def test_real_observers_match_simpleitk(data):
    test, reference = (data / "two-observers" / name for name in ("radiographer", "oncologist"))
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*(sitk.ReadImage(directory / "Parotid-Lt.nrrd") > 0 for directory in (test, reference)))
    dice = get_dice_by_structure(bayesqa.compare(test, reference))
    assert (len(dice), dice["parotid_left"]) == (6, pytest.approx(overlap.GetDiceCoefficient()))


def test_real_rtstruct_without_its_scan_matches_its_mask(data):
    directory = data / "dicom" / "sarcoma-mr"
    (row,) = bayesqa.compare(directory / "rtstruct.dcm", directory / "expected_mask.nii.gz").scores
    (scanless,) = bayesqa.compare(directory / "rtstruct.dcm", directory / "rtstruct.dcm").scores
    assert row["dice"] > 0.999
    assert scanless["test_volume_ml"] == pytest.approx(row["reference_volume_ml"], rel=0.01)
