import subprocess
import sys

import pytest

from bayesqa import cli


@pytest.mark.parametrize("command", ["--help", "models"])
def test_help_and_models_skip_heavy_imports(command):
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bayesqa", command], capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "bayesqa.cli" in imported
    assert not imported & {"numpy", "torch", "SimpleITK", "jinja2", "matplotlib", "tqdm"}
    assert "not a medical device" in finished.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_closed_pipe_exits_without_traceback():
    command = [sys.executable, "-m", "bayesqa", "models"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_invalid_input_exits_with_status_2(tmp_path, capsys):
    assert cli.main(["segment", "scan.nii.gz", "--model", "liver", "-o", str(tmp_path / "out")]) == 2
    assert "neither a shipped model" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
