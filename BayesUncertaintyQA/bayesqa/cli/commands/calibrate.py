"""Fit a model's error models, risk and predicted Dice to local cases, without training.

With --model it uses the training and validation cases, and rewrites the card in the model's directory. With --contours
it also fits `check` to a vendor's errors: DATASET then holds the corrected contours.

With --predictions it calibrates an external model on the cases that have a prediction, and writes a file for
`bayesqa assess --calibration`. That model must not have been trained on those cases.

With --against it measures a second opinion's systematic offsets at the inferior and superior end of each structure, and
writes a file for `bayesqa check --calibration`.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesqa.cli.options import Scores, add_computing
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress, scale_progress
from bayesqa.predictors.model_directory import load_model, require_not_shipped


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("datasets", type=Path, nargs="+", metavar="DATASET", help="a directory of scans with contours")
    parser.add_argument(
        "--contours",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="with --model: a vendor's uncorrected contour sets, named after the cases; repeatable",
    )
    predictor = parser.add_mutually_exclusive_group(required=True)
    predictor.add_argument("--model", metavar="DIR", help="the directory of a bayesqa model")
    predictor.add_argument(
        "--predictions",
        type=Path,
        nargs="+",
        action="extend",
        metavar="DIR",
        help="another model's predictions, named after the cases; one directory for each fold or ensemble member",
    )
    predictor.add_argument(
        "--against", type=Path, metavar="SOURCE", help="a second opinion of `check`: a set for each case, or a model"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="JSON file for --predictions or --against")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing calibration file")
    parser.add_argument("--dataset-json", type=Path, metavar="FILE", help="the dataset.json of --predictions")
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps contour names to structures")
    add_computing(parser)


def run_command(options: Namespace, progress: Progress) -> Scores:
    if options.predictions:
        return _calibrate_predictions(options, progress)
    if options.against:
        return _calibrate_source(options, progress)
    if options.output or options.dataset_json:
        raise InputError("-o and --dataset-json belong to --predictions. --model rewrites the model's own card.")
    return _calibrate_model(options, progress)


def _prepare_output_file(options: Namespace) -> Path:
    from bayesqa.output.result_directory import require_writable

    path: Path | None = options.output
    if path is None or path.is_dir() or options.contours:
        raise InputError("--predictions and --against need -o with the name of a JSON file, and take no --contours.")
    if path.exists() and not options.overwrite:
        raise InputError(f"{path} exists. Choose another file, or give --overwrite.")
    require_writable(path.parent)
    return path


def _calibrate_source(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.checking.convention_learner import calibrate_source
    from bayesqa.core.storage import write_json
    from bayesqa.terminology.name_maps import load_known_names

    path, names = _prepare_output_file(options), load_known_names(options.names)
    calibration, case_count = calibrate_source(
        options.datasets, options.against, names, progress, seed=options.seed, device=options.device
    )
    write_json(path, calibration.to_json())
    for each in calibration.conventions:
        extent = "longer" if each.median_mm > 0 else "shorter"
        print(
            f"{each.structure}: {abs(each.median_mm):g} mm {extent} at the {each.end} end, in {each.case_count} cases"
        )
    print(f"{len(calibration.conventions)} systematic difference(s) in {case_count} cases.")
    print(f"Use it with: bayesqa check --calibration {path}")
    return {"calibration": str(path), "case_count": case_count}


def _calibrate_predictions(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.datasets.combination import read_datasets
    from bayesqa.output.batch_item import expand_wildcards
    from bayesqa.terminology.name_maps import load_known_names
    from bayesqa.training.external_calibration import calibrate_predictions

    path = _prepare_output_file(options)
    dataset = read_datasets(options.datasets, options.seed, None, load_known_names(options.names))
    directories = expand_wildcards(options.predictions)
    calibration = calibrate_predictions(
        dataset, directories, dataset_json=options.dataset_json, seed=options.seed, progress=progress
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    calibration.write(path)
    task = calibration.task
    for structure, dice in zip(task.structures, task.calibration.typical_dice, strict=True):
        print(f"{structure.name}: " + ("too few cases, uncalibrated" if dice is None else f"median Dice {dice:.2f}"))
    print(f"{task.description}\nUse it with: bayesqa assess --calibration {path}")
    return {"calibration": str(path)}


def _calibrate_model(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.datasets.combination import read_datasets
    from bayesqa.terminology.name_maps import load_known_names
    from bayesqa.training.calibration import calibrate_model

    model = load_model(options.model)
    require_not_shipped(model.directory)
    dataset = read_datasets(options.datasets, options.seed, None, load_known_names(options.names))
    dataset.validate_cases(progress=scale_progress(progress, 0, 0.1))
    model = calibrate_model(
        model,
        dataset,
        contour_directories=options.contours,
        seed=options.seed,
        device=options.device,
        progress=scale_progress(progress, 0.1, 1),
    )
    print(model.card.calibration_note)
    return {"model": str(model.directory)}
