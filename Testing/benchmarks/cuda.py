"""Prove the CUDA path on this machine: agreement with the CPU, repeatability, out-of-memory fallback and timings.

Run it from Testing/: python -m benchmarks.cuda. It needs no data, and its output holds nothing about a patient.
With `--device cpu` it runs the same steps without a GPU, which tests only this script.
"""

import argparse
import sys

import numpy as np
import torch

import bayesqa
from bayesqa.demo.phantom import draw_phantom
from bayesqa.metrics.overlap import compute_dice
from benchmarks import sampling, training_step
from benchmarks.timing import measure_seconds, print_row, print_table_header


def segment_without_gpu_memory(scan):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        return bayesqa.segment(scan, bayesqa.load_model("prostate-mr"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def run_checks(device):
    """Print the checks on a synthetic pelvis, and return whether all passed."""
    scan, model = draw_phantom()[0], bayesqa.load_model("prostate-mr")
    expected = bayesqa.segment(scan, model, device="cpu")
    first, second = (bayesqa.segment(scan, model, device=device) for _ in range(2))

    def compare_with_cpu(result):
        return compute_dice(*(each.contours()[0].resample_to(scan.grid) for each in (result, expected)))

    # The two devices draw different weights from one seed, so they agree only as two runs with different seeds do.
    checks = {
        "Dice with the CPU's contour, at least 0.98": (dice := compare_with_cpu(first), dice >= 0.98),
        "Largest entropy difference of two runs, 0": (error := np.abs(first.entropy - second.entropy).max(), not error),
    }
    if device == "cuda":
        fallback = segment_without_gpu_memory(scan)
        has_passed = fallback.run["device"].startswith("CPU") and compare_with_cpu(fallback) >= 0.98
        checks["Out of memory: Dice of the fallback to the CPU"] = (compare_with_cpu(fallback), has_passed)
    print_table_header(f"{first.run['device']}, torch {torch.__version__}", "Check", "Value", "Verdict")
    for name, (value, has_passed) in checks.items():
        print_row(name, float(value), "pass" if has_passed else "FAIL")
    print_row("Seconds for a whole scan", measure_seconds(lambda: bayesqa.segment(scan, model, device=device)), "")
    return all(has_passed for _, has_passed in checks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    try:
        has_passed = run_checks(device)
    except bayesqa.InputError as error:
        sys.exit(str(error))
    sampling.run_benchmark(device, with_peers=False)
    training_step.run_benchmark(device)
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
