import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pydicom
import pytest

from bayesqa import InputError
from bayesqa.workflows.monitor import monitor
from command_output import read_output_text, read_rows, run_command
from synthetic_exports import create_outlines, draw_organ, write_case, write_structure_set

UNEDITED, ENLARGED = {"Parotid_L": create_outlines("Parotid_L")}, {"Parotid_L": create_outlines("Parotid_L", 3)}


def write_cases(directory, case_numbers, version="1.0", **arguments):
    for number in case_numbers:
        organs = {"Parotid_L": draw_organ(np.random.default_rng(number), "Parotid_L", slice_count=3, **arguments)}
        write_case(directory, number, organs, SoftwareVersions=version)


def get_reasons(result):
    return sorted(unpaired.reason.split(":")[0] for unpaired in result.unpaired)


@pytest.mark.parametrize(
    ("change", "expected"), [({"drift_mm": 2}, "more editing"), ({"edit_probability": 0}, "less editing")]
)
def test_change_is_signaled_from_history_after_files_are_removed(tmp_path, change, expected):
    exports, output = tmp_path / "exports", tmp_path / "out"
    write_cases(exports, range(30))
    assert run_command("monitor", exports, "-o", output) == 0
    shutil.rmtree(exports)
    write_cases(exports, range(30, 50), "<b>2.0 Quillfeather", **change)
    assert run_command("monitor", exports, "-o", output) == 3
    assert [(row["structure"], row["signal"]) for row in read_rows(output / "signals.csv")] == [
        ("parotid_left", expected)
    ]
    assert len(read_rows(output / "edits.csv")) == 50
    assert "Vendor &lt;b&gt;2.0: 20 cases" in (output / "report.html").read_text(encoding="utf-8")
    assert not any(text in read_output_text(output) for text in ("quillfeather", "mrn0", "2.25.", "final.dcm"))
    assert run_command("monitor", exports, "-o", output, "--since", "2025-01-24") == 0


def test_second_run_opens_only_new_files(tmp_path, monkeypatch):
    write_cases(tmp_path / "exports", range(3))
    monitor(tmp_path / "exports", tmp_path / "out")
    write_cases(tmp_path / "exports", [3])
    opened_directories, open_dataset = set(), pydicom.dcmread

    def record_open(stream, **options):
        opened_directories.add(Path(stream.name).parent.name)
        return open_dataset(stream, **options)

    monkeypatch.setattr(pydicom, "dcmread", record_open)
    assert len(monitor(tmp_path / "exports", tmp_path / "out").new_cases) == 1
    assert opened_directories == {"Quillfeather_MRN00000003"}


def test_ambiguous_sets_are_listed_and_not_scored(tmp_path):
    exports = tmp_path / "exports"
    write_cases(exports, range(3))
    shutil.copytree(exports, tmp_path / "copy")
    shutil.move(tmp_path / "copy", exports)
    surplus = write_structure_set(exports / "a.dcm", ENLARGED, 0, approved=True)
    write_structure_set(exports / "b.dcm", UNEDITED, 5, approved=False)
    write_structure_set(exports / "c.dcm", UNEDITED, 5, approved=True, series_uid="2.25.92")
    write_structure_set(exports / "d.dcm", UNEDITED, 1, approved=True, PatientID="OTHER", SOPInstanceUID="2.25.93")
    result = monitor(exports, tmp_path / "out")
    assert len(result.new_cases) == 2
    assert get_reasons(result) == ["ambiguous", "no approved set yet", "no automatic set", "no automatic set"]
    surplus.unlink()
    assert len(monitor(exports, tmp_path / "out").new_cases) == 1


@pytest.mark.parametrize(
    "rules",
    [{"automatic": ["StructureSetLabel=ai*"]}, {"approved": ["path=final\\*"]}, {"automatic": ["Manufacturer=Vendor"]}],
)
def test_rule_resolves_roles(tmp_path, rules):
    exports = tmp_path / "exports"
    write_structure_set(exports / "ai" / "set", ENLARGED, 0, approved=False)
    write_structure_set(exports / "final" / "set", UNEDITED, 0, approved=True, ApprovalStatus="UNAPPROVED")
    assert get_reasons(monitor(exports, tmp_path / "out")) == ["ambiguous"]
    assert not monitor(exports, tmp_path / "out", **rules).unpaired
    with closing(sqlite3.connect(tmp_path / "out" / "history.sqlite")) as connection:
        ((offset_mm,),) = connection.execute("SELECT left_offset_mm FROM scores").fetchall()
    assert offset_mm == pytest.approx(2.5, abs=0.6)


def test_corrected_rule_replaces_the_case(tmp_path):
    write_case(tmp_path / "exports", 0, {"Parotid_L": (ENLARGED["Parotid_L"], UNEDITED["Parotid_L"])})
    for label, expected in (("Final", "Planner 1.0"), ("AI", "Vendor 1.0")):
        monitor(tmp_path / "exports", tmp_path / "out", automatic=[f"StructureSetLabel={label}"])
        assert [row["software"] for row in read_rows(tmp_path / "out" / "edits.csv")] == [expected]


def test_reexported_contour_counts_as_unedited(tmp_path):
    outlines = UNEDITED["Parotid_L"]
    rounded = outlines + np.random.default_rng(0).uniform(-0.2, 0.2, outlines.shape) * (1, 1, 0)
    write_case(tmp_path / "exports", 0, {"Parotid_L": (outlines, rounded), "Brainstem": (outlines, outlines[:-1])})
    monitor(tmp_path / "exports", tmp_path / "out")
    unedited = {row["structure"]: row["unedited"] for row in read_rows(tmp_path / "out" / "edits.csv")}
    assert unedited == {"parotid_left": "1", "brainstem": "0"}


def test_truncated_file_is_reported_and_read_again_when_complete(tmp_path):
    exports = tmp_path / "exports"
    write_cases(exports, range(2))
    path = next(exports.glob("*/final.dcm"))
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2])
    assert run_command("monitor", exports, "-o", tmp_path / "out") == 2
    assert len(read_rows(tmp_path / "out" / "edits.csv")) == 1
    assert "quillfeather" not in read_output_text(tmp_path / "out")
    path.write_bytes(data)
    assert run_command("monitor", exports, "-o", tmp_path / "out") == 0
    assert len(read_rows(tmp_path / "out" / "edits.csv")) == 2


def test_invalid_input_is_refused_and_the_history_is_unchanged(tmp_path):
    exports, history = tmp_path / "exports", tmp_path / "out" / "history.sqlite"
    exports.mkdir()
    with pytest.raises(InputError, match="no RTSTRUCT"):
        monitor(exports, history.parent)
    with pytest.raises(InputError, match="KEYWORD=PATTERN"):
        monitor(exports, history.parent, automatic=["Label=AI"])
    with closing(sqlite3.connect(history)) as connection:
        connection.execute("PRAGMA user_version = 2")
    for data, message in ((history.read_bytes(), "newer release"), (b"not a database" * 20, "backup")):
        history.write_bytes(data)
        with pytest.raises(InputError, match=message):
            monitor(exports, history.parent)
        assert history.read_bytes() == data
