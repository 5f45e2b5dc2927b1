"""Contour scans, and say where each contour is probably wrong.

Each scan gets a directory with its contours, uncertainty, risk, findings and report. Several scans also get a
worklist, worst first. A rerun skips the results that are up to date.
"""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import bayesqa
from bayesqa.cli.batch import add_batch_options, run_batch
from bayesqa.cli.options import Scores, add_model
from bayesqa.core.progress import Progress

if TYPE_CHECKING:
    from bayesqa.core.result import Result
    from bayesqa.output.batch_item import CaseInputs


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scans",
        nargs="+",
        type=Path,
        metavar="SCAN",
        help="a NIfTI, NRRD or MetaImage file, a directory of them, or a DICOM directory",
    )
    add_model(parser)
    add_batch_options(parser)
    parser.add_argument("--reference", type=Path, metavar="SEG", help="true contours of one scan, to score against")
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps their names to structures")


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.imaging.read_scan import get_scan_name
    from bayesqa.output.batch_item import BatchItem, list_scans, read_inputs

    model, paths = bayesqa.load_model(options.model), list_scans(options.scans)
    if options.reference and len(paths) > 1:
        raise bayesqa.InputError(f"--reference needs 1 scan; got {len(paths)}. Use `bayesqa evaluate` for several.")
    read = partial(read_inputs, card=model.card, reference=options.reference, names=options.names)

    def compute(inputs: "CaseInputs", progress: Progress) -> "Result":
        return bayesqa.segment(
            inputs.scan,
            model,
            samples=options.samples,
            seed=options.seed,
            device=options.device,
            sensitivity=options.sensitivity,
            progress=progress,
        )

    items = [BatchItem(get_scan_name(path), {"scan": path}, partial(read, path)) for path in paths]
    return run_batch(items, model.card, options, progress, compute, sensitivity=options.sensitivity)
