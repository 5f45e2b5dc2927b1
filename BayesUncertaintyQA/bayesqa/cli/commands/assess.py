"""Say where another model's contours are probably wrong.

It reads nnU-Net's --save_probabilities output, probability images, or the label maps of ensemble members, and writes
what `segment` writes. Several predictions are an ensemble. For a directory of scans, each prediction is a directory
with one entry for each case, and there is a worklist, worst first.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesqa.cli.batch import add_result_options, run_batch
from bayesqa.cli.options import Scores, add_computing, add_output
from bayesqa.core.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scan", type=Path, metavar="SCAN", help="an image file, a DICOM directory, or a directory of scans"
    )
    parser.add_argument(
        "predictions",
        nargs="+",
        type=Path,
        metavar="PREDICTION",
        help="an .npz file, a probability image, a contour set, or a directory of them named after the scans",
    )
    add_output(parser)
    parser.add_argument("--calibration", type=Path, metavar="FILE", help="from `bayesqa calibrate --predictions`")
    parser.add_argument("--dataset-json", type=Path, metavar="FILE", help="if it is not beside the predictions")
    parser.add_argument("--sensitivity", type=float, metavar="S", help="from 0, few findings, to 1 (default: 0.5)")
    parser.add_argument("--reference", type=Path, metavar="SEG", help="true contours of one scan, to score against")
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps names or labels to structures")
    add_result_options(parser)
    add_computing(parser)
    parser.set_defaults(samples=None)


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.core.calibration import DEFAULT_SENSITIVITY, require_sensitivity
    from bayesqa.output.batch_item import expand_wildcards
    from bayesqa.predictors.external.calibration_file import CalibrationFile
    from bayesqa.workflows.assess_cases import AssessBatch

    sensitivity = DEFAULT_SENSITIVITY if options.sensitivity is None else options.sensitivity
    require_sensitivity(sensitivity)
    calibration = CalibrationFile.read(options.calibration) if options.calibration else None
    batch = AssessBatch(sensitivity, calibration, options.dataset_json, options.names, options.reference)
    items = batch.list_items(options.scan, expand_wildcards(options.predictions))
    return run_batch(items, batch.task, options, progress, batch.compute_result)
