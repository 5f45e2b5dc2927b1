"""Time every feature beside the textbook baseline and the peers, and print the tables of docs/performance.md.

Run it from Testing/ on an idle machine: python -m benchmarks [PART ...]
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import convergence, features, sampling, training_step
from run import build_slicer_command, find_slicer

MODULE_PARTS = ("check", "assess", "compare", "monitor", "nifti_writer", "anatomy_rules")
"""Each runs in a process of its own, and has more options as `python -m benchmarks.PART`."""
PARTS = ("sampler", "features", "training", "convergence", "panel", "panel_review", *MODULE_PARTS)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
options = parser.parse_args()
parts = options.parts or PARTS
if unknown := set(parts) - set(PARTS):
    parser.error(f"unknown PART {min(unknown)!r}; expected any of {', '.join(PARTS)}")
data = Path(os.environ.get("BAYESQA_DATA", Path(__file__).resolve().parents[3] / "shared" / "data"))
if not data.is_dir():
    print(f"There is no real data in {data} (set BAYESQA_DATA), so the parts that need it are left out.")

print(f"{torch.get_num_threads()} threads, Python {platform.python_version()}, torch {torch.__version__}")
with tempfile.TemporaryDirectory() as scratch:
    if {"sampler", "features"} & set(parts):
        baseline = sampling.run_benchmark(options.device, with_peers="sampler" in parts)
    if "features" in parts and data.is_dir():
        features.run_benchmark(data, Path(scratch), options.device, baseline)
    if "training" in parts:
        training_step.run_benchmark(options.device)
        if data.is_dir():
            features.run_training(data, Path(scratch), options.device)
    if "convergence" in parts and data.is_dir():
        convergence.run_benchmark(data, options.device)
for part in (each for each in MODULE_PARTS if each in parts):
    if data.is_dir() or part not in ("compare", "anatomy_rules"):
        arguments = [str(data)] if part == "anatomy_rules" else []
        subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *arguments], check=True)
for part in ("panel", "panel_review"):
    if part in parts and (slicer := find_slicer()):
        subprocess.run(
            build_slicer_command(slicer, "--python-script", Path(__file__).with_name(f"{part}.py")), check=True
        )
