"""Wall-clock time and peak memory of calls and commands."""

import os
import subprocess
import sys
import time
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "BayesUncertaintyQA"


def measure_seconds(call, repeats=3, warm=True):
    """The median time of a call, after one that is not counted."""
    times = []
    for _ in range(repeats + warm):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return sorted(times[warm:])[repeats // 2]


def measure_command(*arguments):
    """Seconds and peak megabytes of `bayesqa`, started as a user starts it. Memory is measured on Linux only."""
    code = (
        "import sys, pathlib, bayesqa.cli\n"
        "try: sys.exit(bayesqa.cli.main())\n"
        "finally:\n"
        "    status = pathlib.Path('/proc/self/status')\n"
        "    print(status.read_text().split('VmHWM:')[1].split()[0] if status.exists() else 'nan')"
    )
    environment = os.environ | {"PYTHONPATH": str(SOURCE)}
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], env=environment, capture_output=True)
    elapsed = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return elapsed, float(done.stdout.split()[-1]) / 1024


def print_row(*cells):
    texts = (
        f"{cell:.3g}" if isinstance(cell, float) and cell < 999 else f"{cell:.0f}" if isinstance(cell, float) else cell
        for cell in cells
    )
    print("| " + " | ".join(map(str, texts)) + " |", flush=True)


def print_table_header(title, *columns):
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
