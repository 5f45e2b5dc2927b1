"""Process CPU time, which depends less on a machine's load than wall-clock time does."""

import os
import subprocess
import sys
import time

from benchmarks.timing import SOURCE


def measure_call(call, repeat_count=1):
    """The minimum CPU seconds of `call`, over all threads."""
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def measure_command(*arguments):
    """CPU seconds of `bayesqa` in a new process, including its imports."""
    return measure_command_usage(*arguments)[0]


def measure_command_usage(*arguments):
    """CPU seconds and peak megabytes of `bayesqa` in a new process. Memory is measured on Linux only."""
    code = (
        "import sys, time, pathlib, bayesqa.cli\n"
        "try: sys.exit(bayesqa.cli.main())\n"
        "finally:\n"
        "    path = pathlib.Path('/proc/self/status')\n"
        "    print(time.process_time(), path.read_text().split('VmHWM:')[1].split()[0] if path.exists() else 'nan')"
    )
    environment = os.environ | {"PYTHONPATH": str(SOURCE)}
    process = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], env=environment, capture_output=True)
    if process.returncode in (1, 2):
        raise RuntimeError(process.stderr.decode())
    seconds, peak_kb = map(float, process.stdout.split()[-2:])
    return seconds, peak_kb / 1024
