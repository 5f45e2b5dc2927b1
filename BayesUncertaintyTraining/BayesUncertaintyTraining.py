#!/usr/bin/env python-real
"""Slicer's way to `bayesqa train` and `bayesqa evaluate`. The XML file beside this one lists the parameters."""

import argparse
import html
import logging
import math
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

SCRIPT_PATH = Path(__file__).resolve()
SCORES = {"dice": "dice", "rocAuc": "roc_auc", "prcAuc": "prc_auc", "chance": "chance", "ece": "ece"}
_SECONDS_BETWEEN_REPORTS = 0.25
_MIN_ESTIMATION_SECONDS = 20

# In a checkout the engine lies in the sibling directory, and in a built extension among the scripted modules.
for directory in ("BayesUncertaintyQA", "qt-scripted-modules"):
    if (SCRIPT_PATH.parents[1] / directory / "bayesqa").is_dir():
        sys.path.insert(0, str(SCRIPT_PATH.parents[1] / directory))


def read_parameters(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--returnparameterfile", type=Path)
    for parameter in ElementTree.parse(SCRIPT_PATH.with_suffix(".xml")).findall("parameters/*[longflag]"):
        flag = f"--{parameter.findtext('longflag')}"
        if parameter.tag == "boolean":
            parser.add_argument(flag, action="store_true")
        else:
            kind = {"integer": int, "double": float}.get(parameter.tag, str)
            parser.add_argument(flag, type=kind, default=parameter.findtext("default", ""))
    return parser.parse_args(arguments)


def build_command_line(given: argparse.Namespace) -> list[str]:
    from bayesqa import InputError

    # An untouched directory button shows the working directory, and passes it as ".".
    if not (given.dataset and given.output) or Path(given.dataset).resolve() == Path(given.output).resolve():
        raise InputError("Choose the data set, and another directory for the output.")
    installed = "" if given.installed == "none" else given.installed
    options = [(name, getattr(given, name)) for name in ("output", "overwrite", "seed", "device")]
    if given.task == "train":
        budget = ("minutes", given.minutes) if given.minutes else ("steps", given.steps)
        method = "" if given.method == "auto" else given.method
        options += [("method", method), ("from", given.parent.strip() or installed), ("resume", given.resume), budget]
    elif given.models.strip() or installed:
        models = [given.models] if Path(given.models).is_dir() else given.models.split(",")
        options += [("model", model.strip()) for model in (installed, *models)]
    else:
        raise InputError("There is no model to evaluate. Choose an installed model, or enter a directory under Models.")
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options if value]
    return [given.task, *flags, "--", given.dataset]


def format_time_left(elapsed_seconds: float, done_fraction: float, remaining_fraction: float) -> str:
    if elapsed_seconds < _MIN_ESTIMATION_SECONDS or done_fraction <= 0:
        return ""
    hours, minutes = divmod(math.ceil(elapsed_seconds * remaining_fraction / done_fraction / 60), 60)
    return f" (about {f'{hours} h ' if hours else ''}{minutes} min left)"


def create_progress_reporter() -> Callable[[float, str], None]:
    last = 0.0
    start: tuple[float, float] | None = None

    def report(fraction: float, stage: str) -> None:
        nonlocal last, start
        # Measured from the first progress, since a resumed run starts above 0.
        start = start or (time.monotonic(), fraction)
        stage += format_time_left(time.monotonic() - start[0], fraction - start[1], 1 - fraction)
        if time.monotonic() - last >= _SECONDS_BETWEEN_REPORTS:
            last = time.monotonic()
            comment = f"<filter-comment>{html.escape(stage, quote=False)}</filter-comment>"
            print(f"<filter-progress>{fraction:.4f}</filter-progress>{comment}", flush=True)

    return report


def main(arguments: Sequence[str]) -> int:
    from bayesqa import InputError, cli
    from bayesqa.core.allocator import configure_allocator

    configure_allocator()
    # Slicer takes whatever is on stderr for an error.
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.captureWarnings(True)
    given = read_parameters(arguments)
    try:
        scores = cli.run(build_command_line(given), create_progress_reporter())
    except InputError as error:
        print(error, file=sys.stderr)
        return cli.REFUSED
    except ModuleNotFoundError as error:
        print(f"The package {error.name} is missing. Install it from the Bayes Uncertainty QA module.", file=sys.stderr)
        return cli.REFUSED
    if given.returnparameterfile:
        returned = {name: scores.get(name, "") for name in ("model", "report")}
        returned |= {name: f"{scores[key]:.4f}" if key in scores else "" for name, key in SCORES.items()}
        given.returnparameterfile.write_text("".join(f"{name} = {text}\n" for name, text in returned.items()), "utf-8")
    return 0


if __name__ == "__main__":
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.exit(main(sys.argv[1:]))
