"""Running a command again on changed synthetic DICOM inputs, and what its files reveal. No network is evaluated."""

import shutil

import pydicom
import pytest

from bayesqa.cli import main
from bayesqa.demo.export import write_export
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output.privacy import contains_identifier
from bayesqa.output.reopening import open_case
from bayesqa.output.reviews import save_review
from bayesqa.output.worklist import read_worklist
from small_results import CARD, create_small_result, write_scan


@pytest.fixture(autouse=True)
def _replace_model(tmp_path, monkeypatch):
    def segment(scan, model, **options):
        return create_small_result(scan)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bayesqa.load_model", lambda name: type("Model", (), {"card": CARD}))
    monkeypatch.setattr("bayesqa.segment", segment)
    monkeypatch.setattr("bayesqa.workflows.segment.segment", segment)


@pytest.fixture
def export(tmp_path):
    """A directory with MR/, rtstruct.dcm and rtdose.dcm, of the patient Phantom^Synthetic."""
    scan = read_scan(write_scan(tmp_path / "scan.nii.gz"))
    write_export(tmp_path / "in", scan, create_small_result(scan).contours())
    return tmp_path / "in"


def run(*arguments):
    return main([*map(str, arguments), "--model", "none" if arguments[0] == "check" else "boxes", "-o", "out"])


def get_states():
    return sorted(entry.state for entry in read_worklist("out"))


def find_leaks(directory, identifier):
    return [
        path.name
        for path in directory.rglob("*")
        if identifier in path.name.lower() or (path.is_file() and identifier.encode() in path.read_bytes().lower())
    ]


def test_late_dose_updates_unreviewed_case(export, tmp_path):
    shutil.move(export / "rtdose.dcm", tmp_path)
    assert run("check", export) == 0
    shutil.move(tmp_path / "rtdose.dcm", export)
    assert run("check", export) == 0
    (entry,) = read_worklist("out")
    assert open_case(entry.folder).result.doses


def test_dose_option_added_later_updates_same_case(export):
    arguments = "check", export / "MR", export / "rtstruct.dcm"
    assert [run(*arguments), run(*arguments, "--dose", export / "rtdose.dcm"), run(*arguments)] == [0, 0, 2]
    assert [entry.name for entry in read_worklist("out")] == ["MR"]
    assert open_case("out/MR").result.doses


def test_late_dose_keeps_review(export, tmp_path):
    shutil.move(export / "rtdose.dcm", tmp_path)
    run("check", export)
    directory = read_worklist("out")[0].folder
    case = open_case(directory)
    save_review(directory, case, case.contours, {}, "reviewer-1", done=True)
    shutil.move(tmp_path / "rtdose.dcm", export)
    assert run("check", export) == 2
    assert "reviewer's edits" in read_worklist("out")[0].reasons[0]
    assert open_case(directory).is_done


def test_remaining_slices_update_case(export, tmp_path):
    last_slice = max((export / "MR").iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])
    shutil.move(last_slice, tmp_path)
    assert run("segment", export / "MR") == 0
    shutil.move(tmp_path / last_slice.name, last_slice)
    assert run("segment", export / "MR") == 0
    assert open_case("out/MR").result.scan.grid.size[2] == 10


def test_refusal_is_removed_when_scan_arrives(export, tmp_path):
    shutil.move(export / "MR", tmp_path)
    assert run("check", export) == 2
    assert set(get_states()) == {"refused"}
    shutil.move(tmp_path / "MR", export)
    assert (run("check", export), get_states()) == (0, ["to review"])


def test_damaged_structure_set_leaves_no_stale_row(export):
    run("check", export)
    content = (export / "rtstruct.dcm").read_bytes()
    (export / "rtstruct.dcm").write_bytes(content[: len(content) // 2])
    assert (run("check", export), set(get_states())) == (2, {"refused"})
    (export / "rtstruct.dcm").write_bytes(content)
    assert (run("check", export), get_states()) == (0, ["to review"])


def test_refusal_replaces_row_unless_only_options_differ(tmp_path):
    scan = write_scan(tmp_path / "a.nii.gz")
    assert [run("segment", scan), run("segment", scan, "--seed", 1), get_states()] == [0, 2, ["to review"]]
    write_scan(scan, seed=1)
    assert (run("segment", scan), get_states()) == (2, ["refused"])
    assert "--overwrite" in (tmp_path / "out" / "worklist.csv").read_text()
    assert (run("segment", scan, "--overwrite"), get_states()) == (0, ["to review"])


def test_contours_changed_under_same_uid_are_not_reverted(export, capsys):
    run("check", export)
    directory = read_worklist("out")[0].folder
    dataset = pydicom.dcmread(export / "rtstruct.dcm")
    del dataset.ROIContourSequence[0].ContourSequence[0]
    dataset.save_as(export / "rtstruct.dcm")
    assert main(["export", str(directory), "-o", "back.dcm"]) == 2
    assert "changed since the check" in capsys.readouterr().err
    assert run("check", export) == 0
    assert open_case(directory).contours[0].volume_ml == pytest.approx(0.6)
    assert main(["export", str(directory), "-o", "back.dcm"]) == 0


@pytest.mark.parametrize("command", ["segment", "check", "python"])
def test_patient_directory_name_reaches_only_private_file(export, tmp_path, command):
    series = (export / "MR").rename(export / "PHANTOM_synthetic 2024")
    if command == "python":
        create_small_result(read_scan(series)).save("out/case")
    else:
        assert run(command, series, *[export / "rtstruct.dcm"] * (command == "check")) == 0
    assert find_leaks(tmp_path / "out", "phantom") == ["sources.private.json"]
    assert open_case(read_worklist("out")[0].folder).sources["scan"] == series


def test_patient_parent_directory_does_not_prefix_duplicate_names(export, tmp_path):
    series = [shutil.copytree(export / "MR", tmp_path / name / "MR") for name in ("Phantom1", "Phantom2", "monday")]
    assert run("segment", *series) == 0
    assert set(find_leaks(tmp_path / "out", "phantom")) == {"sources.private.json"}
    assert len(read_worklist("out")) == 3
    assert (tmp_path / "out" / "monday_MR").is_dir()


@pytest.mark.parametrize("is_export", [True, False])
def test_refusal_reason_has_no_file_name(export, tmp_path, is_export):
    run("segment", tmp_path / "scan.nii.gz")
    export = export.rename(tmp_path / "Phantom")
    damaged = (export / "rtstruct.dcm").rename(export / "RS.MRN9934.dcm")
    damaged.write_bytes(damaged.read_bytes()[:-300])
    assert run("check", *([export] if is_export else [export / "MR", damaged])) == 2
    assert "refused" in get_states()
    leaks = find_leaks(tmp_path / "out", "phantom") + find_leaks(tmp_path / "out", "mrn9934")
    assert [name for name in leaks if not name.endswith(".private.json")] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, True) for name in ("MUELLER_CT", "muller", "Müller, B", "LiMei", "li 1", "RS.4711", "ab004711")],
        *[(name, False) for name in ("CT", "MR", "monday", "slices", "series 47")],
    ],
)
def test_identifier_matching(name, expected):
    assert contains_identifier(name, [{"PatientName": "Müller^Li^Mei^Mr", "PatientID": "AB-004711"}]) == expected
