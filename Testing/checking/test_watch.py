"""`check --watch`, with a controlled clock, and as a process that receives from dcmtk on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bayesqa
from bayesqa.checking.batch import CheckSettings
from bayesqa.checking.watch import INCOMPLETE_TIMEOUT_SECONDS, Watcher
from bayesqa.demo.export import write_export
from bayesqa.imaging.dicom.rtstruct import write_rtstruct
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output.worklist import read_worklist
from bayesqa.workflows.batch import Batch
from bayesqa.workflows.result_writer import SaveOptions
from command_output import run_command
from shapes import create_ball, create_contour, create_ct

KIDNEY = create_contour("Kidney_L", create_ball((30, 0, 0), 16))
SETTLE_SECONDS = 5


@pytest.fixture
def export(tmp_path):
    write_export(tmp_path / "export", create_ct(), [KIDNEY], "Quillfeather^Ann", "CT")
    (tmp_path / "in").mkdir()
    return tmp_path / "export"


def read_log(directory):
    path = directory / "out/watch.log"
    return path.read_text("utf-8") if path.exists() else ""


class WatcherDriver:
    def __init__(self, directory):
        self.directory, self.time, settings = directory, 0.0, CheckSettings()
        batch = Batch(settings.create_task(), settings.check_inputs, {}, SaveOptions())
        self.watcher = Watcher(directory / "in", directory / "out", settings, batch, SETTLE_SECONDS, lambda: self.time)

    def receive_files(self, *paths, elapsed_seconds=SETTLE_SECONDS):
        """Return the first word of each event that follows."""
        line_count = len(read_log(self.directory).splitlines())
        for path in paths:
            shutil.copy(path, self.directory / "in" / f"Quillfeather-{path.name}")
        self.watcher.poll_once()
        self.time += elapsed_seconds
        while self.watcher.poll_once():
            pass
        return [line.split()[2].strip(":,") for line in read_log(self.directory).splitlines()[line_count:]]


def test_case_is_checked_when_complete_and_again_only_for_new_input(tmp_path, export):
    driver, slices = WatcherDriver(tmp_path), sorted(export.glob("CT/*"))
    assert driver.receive_files(export / "rtstruct.dcm") == ["refused"]
    assert driver.receive_files(*slices[:-2]) == ["waiting"]
    assert driver.receive_files(*slices[-2:], elapsed_seconds=SETTLE_SECONDS - 1) == []
    assert driver.receive_files() == ["checked"]
    assert driver.receive_files(elapsed_seconds=1e6) == []
    assert driver.receive_files(export / "rtstruct.dcm") == ["unchanged"]
    assert driver.receive_files(export / "rtdose.dcm") == ["checked"]
    (entry,) = read_worklist(tmp_path / "out")
    assert json.loads((entry.folder / "result.json").read_bytes())["doses"]
    write_rtstruct(export / "second.dcm", read_scan(export / "CT"), [KIDNEY])
    assert driver.receive_files(export / "second.dcm") == ["checked"]
    assert WatcherDriver(tmp_path).receive_files() == ["unchanged"] * 2
    assert "Quillfeather" not in read_log(tmp_path)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_shows_the_input_path(tmp_path, export, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    WatcherDriver(tmp_path).receive_files(*export.glob("CT/*"), export / "rtstruct.dcm")
    assert ("Quillfeather-rtstruct.dcm" in capsys.readouterr().out) == is_terminal
    assert "Quillfeather" not in read_log(tmp_path)


def test_damaged_file_is_refused_once_and_recovers(tmp_path, export):
    driver, content = WatcherDriver(tmp_path), (export / "rtstruct.dcm").read_bytes()
    (export / "rtstruct.dcm").write_bytes(content[: len(content) // 2])
    assert driver.receive_files(*export.glob("CT/*"), export / "rtstruct.dcm") == ["refused"]
    assert driver.receive_files(elapsed_seconds=1e6) == []
    (export / "rtstruct.dcm").write_bytes(content)
    assert driver.receive_files(export / "rtstruct.dcm") == ["checked"]
    assert [entry.state for entry in read_worklist(tmp_path / "out")] == ["to review"]


def test_incomplete_case_is_refused_after_the_timeout(tmp_path, export):
    driver = WatcherDriver(tmp_path)
    assert driver.receive_files(*sorted(export.glob("CT/*"))[:12], export / "rtstruct.dcm") == ["waiting"]
    assert driver.receive_files(elapsed_seconds=INCOMPLETE_TIMEOUT_SECONDS) == ["refused"]


def test_output_within_the_watched_directory_is_refused(tmp_path, capsys):
    assert run_command("check", tmp_path, "--watch", "-o", tmp_path / "out") == 2
    assert "Choose one outside it" in capsys.readouterr().err


def wait_until(predicate, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"The condition was not met in {timeout_seconds} s."
        time.sleep(0.2)


@pytest.mark.skipif(not shutil.which("storescp"), reason="dcmtk is not installed")
def test_watch_checks_cases_from_storescp_and_survives_a_kill(tmp_path, export):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    watch = [
        sys.executable,
        "-m",
        "bayesqa",
        "check",
        tmp_path / "in",
        "--watch",
        "--settle",
        "1",
        "-o",
        tmp_path / "out",
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(bayesqa.__file__).parents[1])}
    receive = ["storescp", "--output-directory", tmp_path / "in", "--sort-on-study-uid", "study", port]
    processes = [subprocess.Popen(receive), subprocess.Popen(watch, env=environment)]
    try:
        wait_until(lambda: subprocess.run(["echoscu", "127.0.0.1", port], capture_output=True).returncode == 0)
        subprocess.run(["storescu", "127.0.0.1", port, *export.glob("CT/*"), export / "rtstruct.dcm"], check=True)
        wait_until(lambda: ": checked:" in read_log(tmp_path))
        processes[1].kill()
        subprocess.run(["storescu", "127.0.0.1", port, export / "rtdose.dcm"], check=True)
        processes.append(subprocess.Popen(watch, env=environment))
        wait_until(lambda: ": checked again:" in read_log(tmp_path))
    finally:
        for process in processes:
            process.kill()
            process.wait()
    (entry,) = read_worklist(tmp_path / "out")
    assert json.loads((entry.folder / "result.json").read_bytes())["doses"]
    assert read_log(tmp_path).count(": checked") == 2
