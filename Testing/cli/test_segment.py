import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from bayesqa import cli
from bayesqa.output.worklist import read_worklist


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory, fractions = tmp_path_factory.mktemp("demo"), []
    scores = cli.run(["demo", "-o", str(directory)], lambda fraction, stage: fractions.append(fraction))
    return directory, scores, fractions


@pytest.fixture
def scans(demo, tmp_path):
    """Two good ones, and between them one that is cut off."""
    (tmp_path / "scans").mkdir()
    paths = [shutil.copy(demo[0] / "synthetic-pelvis.nii.gz", tmp_path / "scans" / f"{name}.nii.gz") for name in "abc"]
    paths[1].write_bytes(paths[1].read_bytes()[:100_000])
    return ["segment", str(tmp_path / "scans"), "--model", "prostate-mr", "--samples", "2", "-o", str(tmp_path / "out")]


def test_demo_segments_phantom_and_writes_image(demo):
    directory, scores, fractions = demo
    summary = json.loads((directory / "synthetic-pelvis" / "result.json").read_bytes())
    assert summary["reference"]["dice"] > 0.75
    assert summary["findings"]
    assert Image.open(scores["picture"]).width > 800
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_batch_continues_after_error_and_resumes(scans, demo, tmp_path, capsys):
    assert cli.main(scans) == 2
    assert "1 of 3 scans refused" in capsys.readouterr().err
    assert [(e.name, e.state) for e in read_worklist(tmp_path / "out")][-1] == ("b", "refused")
    shutil.copy(tmp_path / "scans" / "a.nii.gz", tmp_path / "scans" / "b.nii.gz")
    assert cli.main(scans) == 0
    assert capsys.readouterr().out.count("skipped") == 2
    assert "Not done" not in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert len({(tmp_path / "out" / name / "entropy.nii.gz").read_bytes() for name in "abc"}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="torchrun's rendezvous is dependable only on Linux")
def test_distributed_batch_isolates_rejected_scan(scans, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    finished = subprocess.run(
        [*launch, "-m", "bayesqa", *scans], capture_output=True, text=True, timeout=300, check=False
    )
    assert finished.returncode != 0
    assert [finished.stdout.count(f"{name}: ") for name in "ac"] == [1, 1], finished.stderr
    assert len((tmp_path / "out" / "worklist.csv").read_text().splitlines()) == 4
