"""Run all the tests: `python Testing/run.py`. Further arguments go to pytest.

If this Python lacks the packages, they are installed in `.venv-tests`. The self-tests run in the Slicer that
SLICER_EXECUTABLE names, or else in the one on PATH.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEEDED = ("bayesqa", "hypothesis", "monai", "nibabel", "pydicom", "pytest", "sklearn", "torch", "xdist")
# The tests' volumes are small, so processes use the cores better than threads do.
SHARED_OUT = ("--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile")
MODULES = [ROOT / "BayesUncertaintyQA", ROOT / "BayesUncertaintyTraining"]


def find_python_with_packages():
    if all(map(importlib.util.find_spec, NEEDED)):
        return sys.executable
    directory = ROOT / ".venv-tests"
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    print(f"Installing the packages for the tests in {directory}.", flush=True)
    if not python.exists():
        venv.create(directory, with_pip=True)
    install = [python, "-m", "pip", "install", "--constraint", "Testing/constraints.txt", "--editable", ".[test]"]
    if subprocess.run(install, cwd=ROOT, check=False).returncode:
        sys.exit("pip could not install the packages, so no test was run.")
    return python


def find_slicer():
    """The path of Slicer's launcher, or None."""
    named = os.environ.get("SLICER_EXECUTABLE")
    slicer = shutil.which(named or "Slicer")
    if named and not slicer:
        sys.exit(f"SLICER_EXECUTABLE is {named}, which is not a program. Point it at Slicer's launcher.")
    return slicer


def build_slicer_command(slicer, *arguments):
    """The command that starts Slicer with this checkout's modules, on temporary settings, and ends after its script."""
    command = [slicer, "--no-splash", "--testing", "--additional-module-paths", *MODULES, *arguments]
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        if not shutil.which("xvfb-run"):
            sys.exit("There is no display for Slicer, and no xvfb-run to make one. Install xvfb.")
        command = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1600x1000x24", *command]
    return [str(part) for part in command]


def run_self_tests(slicer):
    """Whether they ran and passed. Slicer's status alone would also be 0 if it had found no test."""
    code = f"import slicer.testing; slicer.testing.runUnitTest({str(MODULES[0])!r}, 'BayesUncertaintyQA')"
    command = build_slicer_command(slicer, "--python-code", code)
    has_run = False
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        for line in process.stdout:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
            has_run |= bool(re.search(rb"Ran [1-9]\d* tests? in", line))
    return has_run and process.returncode == 0


def main():
    slicer = find_slicer()
    command = [find_python_with_packages(), "-m", "pytest", *SHARED_OUT, *sys.argv[1:]]
    pytest = subprocess.run(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=False)
    passed = {"pytest": pytest.returncode == 0}
    if slicer:
        passed[f"Self-tests in {slicer}"] = run_self_tests(slicer)
    for name, is_passed in passed.items():
        print(f"{name}: {'passed' if is_passed else 'FAILED'}")
    if not slicer:
        print(
            "Self-tests: NOT RUN, so the panel is untested. Slicer is not on PATH; set SLICER_EXECUTABLE to run them."
        )
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
