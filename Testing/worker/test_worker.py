import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest

import bayesqa
from bayesqa.demo.export import write_export
from bayesqa.demo.phantom import draw_phantom
from bayesqa.worker import dicom_jobs, jobs
from bayesqa.worker.channel import receive_messages, send_message, unpack_message
from bayesqa.worker.client import Worker, WorkerRequest
from bayesqa.worker.display_result import MEASURES
from shapes import create_ball, create_contour, create_ct


@pytest.fixture
def stub_jobs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("worker_jobs")


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.stop_process()


def collect_events(worker, function, *arguments):
    events = []
    kinds = ("done", "failed", "progress", "preview", "notice")
    worker.submit_request(
        WorkerRequest(
            function, arguments, *(lambda *values, kind=kind: events.append((kind, *values)) for kind in kinds)
        )
    )
    worker.wait_until_idle(120)
    return events


def test_worker_delivers_events_in_order(worker, stub_jobs):
    values = np.arange(3_000_000).reshape(30, 100, -1)[:, ::-1]
    progress, notice, (kind, doubled) = collect_events(worker, stub_jobs.double, values)
    assert (progress, notice, kind) == (("progress", 0.5, "Half"), ("notice", "Mind this"), "done")
    assert np.array_equal(doubled, 2 * values)


@pytest.mark.parametrize(
    ("job", "expected_message"),
    [("refuse", "The cause. The cure."), ("exhaust_memory", "not enough memory"), ("crash", "process stopped")],
)
def test_worker_reports_job_error_and_continues(worker, stub_jobs, job, expected_message):
    ((kind, message),) = collect_events(worker, getattr(stub_jobs, job))
    assert kind == "failed"
    assert expected_message in message
    assert collect_events(worker, stub_jobs.has_torch) == [("done", False)]


def test_stop_kills_worker_without_callbacks(worker, stub_jobs):
    events = []
    worker.submit_request(
        WorkerRequest(stub_jobs.toil, (), events.append, events.append, lambda *values: events.append("started"))
    )
    while not events:
        worker.poll_event()
    first = worker.pid
    worker.stop_process()
    assert collect_events(worker, stub_jobs.has_torch) == [("done", False)]
    assert worker.pid != first
    assert events == ["started"]


def test_worker_exits_with_parent_process(stub_jobs):
    command = [sys.executable, "-m", "bayesqa.worker"]
    directory = Path(bayesqa.__file__).parents[1]
    with subprocess.Popen(command, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            send_message(process.stdin, (stub_jobs.toil, ()))
            replies = receive_messages(process.stdout)
            assert [unpack_message(next(replies))[0] for _ in range(2)] == ["started", "progress"]
            process.stdin.close()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_preview_precedes_result_without_temporary_files(worker, tmp_path, monkeypatch):
    for name in ("TMPDIR", "TEMP", "TMP"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    events = collect_events(worker, jobs.segment_scan, draw_phantom()[0], jobs.RunOptions("prostate-mr"))
    (_, (first,)), (_, display_result) = (event for event in events if event[0] in ("preview", "done"))
    assert first.volume_ml == pytest.approx(display_result.contours[0].volume_ml, rel=0.3)
    assert display_result.levels["risk"].shape == display_result.grid.shape
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("measure", MEASURES.values())
def test_quantized_threshold_matches_float_threshold(measure):
    values = np.random.default_rng(0).random(2000) * measure.top
    for level in (0, 1, 37, 99):
        threshold = measure.to_percent(level) / 100
        assert measure.to_level(threshold) == level
        assert np.array_equal(measure.to_levels(values) > level, values > threshold)


def test_warnings_from_reading_an_export_reach_the_check_result(tmp_path):
    write_export(tmp_path, create_ct(), [create_contour("Kidney_L", create_ball((30, 0, 0), 16))], modality="CT")
    dose = pydicom.dcmread(tmp_path / "rtdose.dcm")
    dose.DoseUnits = "RELATIVE"
    dose.save_as(tmp_path / "rtdose.dcm")

    def ignore_event(*values):
        pass

    scan, contours, dose, warnings = dicom_jobs.read_case(ignore_event, *dicom_jobs.list_cases(ignore_event, tmp_path))
    result = jobs.check_contours(ignore_event, scan, contours, jobs.RunOptions("none"), {}, dose, warnings)
    (message,) = result.summary.run["warnings"]
    assert "DoseUnits 'RELATIVE'" in message
