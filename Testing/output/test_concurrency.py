"""Concurrent writers, interrupted replacements, locked files and exhausted memory."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bayesqa import InputError
from bayesqa.core import locking, storage
from bayesqa.core.error_handling import convert_resource_error
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output import nifti, replacement, result_directory
from bayesqa.output.reopening import open_case
from bayesqa.output.reviews import save_review
from bayesqa.output.worklist import read_worklist, write_worklist
from small_results import create_small_result, run_small_batch, write_scan


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_RETRY_DELAYS_SECONDS", (0, 0, 0))
    return create_small_result(read_scan(write_scan(tmp_path / "a.nii.gz")))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_second_writer_waits_for_first(result, tmp_path, monkeypatch):
    is_writing, may_continue, write_shares = threading.Event(), threading.Event(), nifti.write_quantized_map

    def write_after_pause(*arguments):
        is_writing.set()
        may_continue.wait(10)
        write_shares(*arguments)

    monkeypatch.setattr(nifti, "write_quantized_map", write_after_pause)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(result.save, tmp_path / "out" / "a")
        is_writing.wait(10)
        with monkeypatch.context() as patch:
            patch.setattr(locking, "_TIMEOUT_SECONDS", 0)
            with pytest.raises(InputError, match="Another process is writing"):
                result.save(tmp_path / "out" / "a")
        second = pool.submit(result.save, tmp_path / "out" / "a")
        may_continue.set()
    assert open_case(first.result()).result.findings == result.findings
    assert list((tmp_path / "out").iterdir()) == [second.result()]


def test_killed_writer_leaves_no_lock_or_staging_directory(result, tmp_path):
    code = "import os, sys, pathlib; from bayesqa.output.result_directory import create_staging_directory\n"
    code += "with create_staging_directory(pathlib.Path(sys.argv[1])): os._exit(9)"
    environment = {**os.environ, "PYTHONPATH": str(Path(storage.__file__).parents[2])}
    process = subprocess.run([sys.executable, "-c", code, tmp_path / "out" / "a"], env=environment, check=False)
    assert process.returncode == 9
    directory = result.save(tmp_path / "out" / "a")
    assert list((tmp_path / "out").iterdir()) == [directory]


def test_concurrent_reviews_are_all_saved(result, tmp_path):
    directory = result.save(tmp_path / "out")
    case = open_case(directory)
    with ThreadPoolExecutor(4) as pool:
        paths = pool.map(lambda name: save_review(directory, case, case.contours, {}, name), "abcd")
    assert sorted(path.name for path in paths) == ["0001", "0002", "0003", "0004"]


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("failing_index", [0, 1, 8, 9, 13, 19])
def test_interrupted_overwrite_keeps_old_result(result, tmp_path, monkeypatch, failing_index, is_killed):
    directory = result.save(tmp_path / "out" / "a")
    (directory / "notes.txt").write_text("user's file")
    expected_files, call_indices = read_files(directory), iter(range(1000))

    def rename_or_fail(source, destination):
        index = next(call_indices)
        # A killed process performs no rollback either.
        if index == failing_index or (is_killed and index > failing_index):
            raise OSError(errno.EIO, "Input/output error")
        source.replace(destination)

    with monkeypatch.context() as patch:
        patch.setattr(replacement, "rename_with_retry", rename_or_fail)
        with pytest.raises(InputError, match="Cannot write"):
            replace(result, classes=np.roll(result.classes, 1, 2)).save(directory, probabilities=True, overwrite=True)
    assert [entry.state for entry in read_worklist(tmp_path / "out")] == ["to review"]
    result.save(directory)
    assert read_files(directory) == expected_files


def deny_renames(monkeypatch, is_denied):
    original_replace = Path.replace

    def replace_unless_denied(source, destination):
        if is_denied(Path(destination)):
            raise PermissionError(errno.EACCES, "The file is in use by another process")
        return original_replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_denied)


def test_rename_is_retried_while_file_is_held(result, tmp_path, monkeypatch):
    attempts = iter(range(1, 1000))
    deny_renames(monkeypatch, lambda destination: next(attempts) % 3)
    result.save(tmp_path / "out")
    assert (result.save(tmp_path / "out", probabilities=True, overwrite=True) / result_directory.PROBABILITIES).exists()


def test_locked_worklist_is_written_under_another_name(result, tmp_path, monkeypatch, caplog):
    cohort = tmp_path / "out"
    run_small_batch([tmp_path / "a.nii.gz"], cohort)
    with monkeypatch.context() as patch:
        deny_renames(patch, lambda destination: destination == cohort / "worklist.csv")
        write_worklist(cohort)
    assert "to review" in (cohort / "worklist-latest.csv").read_text()
    assert "open in another program" in caplog.text
    write_worklist(cohort)
    assert [path.name for path in cohort.glob("*.csv")] == ["worklist.csv"]


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 1 bytes"),
        RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"),
        RuntimeError("std::bad_alloc"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
    ],
)
def test_out_of_memory_ends_only_its_case(tmp_path, monkeypatch, error):
    def compute_or_fail(scan):
        if scan.name == "a":
            raise error
        return create_small_result(scan)

    monkeypatch.setattr("small_results.create_small_result", compute_or_fail)
    first, second = run_small_batch([write_scan(tmp_path / f"{name}.nii.gz") for name in "ab"], tmp_path / "out")
    assert isinstance(first.error, InputError)
    assert "not enough memory" in str(first.error)
    assert second.error is None


def test_other_errors_are_not_converted():
    error = RuntimeError("shape mismatch")
    assert convert_resource_error(error) is error
