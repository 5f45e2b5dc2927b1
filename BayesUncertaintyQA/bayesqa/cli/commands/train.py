"""Train a model on your own contours.

The regions, their grids, the normalization and the class weights are derived from the data. A fine-tuned model inherits
the method, batch size and loss weights of its parent.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from bayesqa.cli.options import Scores, add_computing, add_grid, add_output
from bayesqa.core.methods import METHODS
from bayesqa.core.progress import Progress
from bayesqa.training.options import DEFAULT_STEPS, TrainingOptions, create_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("datasets", type=Path, nargs="+", metavar="DATASET", help="a directory of scans with contours")
    add_output(parser, "the model")
    parser.add_argument(
        "--method", choices=METHODS, metavar="NAME", help=f"one of %(choices)s (default: {TrainingOptions.method})"
    )
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--steps", type=int, metavar="N", help=f"training steps per network (default: {DEFAULT_STEPS})")
    budget.add_argument("--minutes", type=float, metavar="N", help="training time instead of --steps, without folds")
    parser.add_argument("--from", dest="parent", metavar="MODEL", help="name or directory of a model to fine-tune")
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint, if there is one")
    parser.add_argument("--structures", nargs="+", metavar="NAME", help="train on these structures only")
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps contour names to structures")
    parser.add_argument("--description", default="", metavar="TEXT", help="what the model is for; reports repeat it")
    parser.add_argument("--terms", default="", metavar="TEXT", help="source and terms of the data, for the card")
    add_computing(parser)
    tuning = parser.add_argument_group("tuning")
    add_grid(tuning)
    tuning.add_argument("--locator-steps", type=int, metavar="N", help="training steps for the localizer")
    tuning.add_argument("--members", type=int, metavar="N", help="ensemble size: networks per region")
    for name, meaning in {
        "folds": "cross-validation folds for the calibration; 0 for none",
        "batch_size": "patches per step and process",
        "learning_rate": "peak learning rate",
        "alpha": "weight of the AvU loss",
        "avu_draws": "Monte Carlo samples in the AvU loss",
        "kl_weight": "weight of the KL term",
        "dice_weight": "weight of a soft Dice loss, which the paper does not use",
    }.items():
        default = getattr(TrainingOptions, name)
        flag = "--" + name.replace("_", "-")
        tuning.add_argument(flag, type=type(default), metavar="N", help=f"{meaning} (default: {default})")


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.datasets.combination import read_datasets
    from bayesqa.terminology.name_maps import load_known_names
    from bayesqa.training.trainer import train_model

    settings = create_options(**{field.name: getattr(options, field.name) for field in fields(TrainingOptions)})
    dataset = read_datasets(options.datasets, options.seed, options.structures, load_known_names(options.names))
    model = train_model(
        dataset,
        options.output,
        settings,
        device=options.device,
        resume=options.resume,
        overwrite=options.overwrite,
        progress=progress,
    )
    if model is None:
        return {}
    for region in model.card.plan.regions:
        names = ", ".join(model.card.structures[index].name for index in region.structure_indices)
        print(f"Region of {' x '.join(map(str, region.spacing_mm))} mm voxels: {names}")
    print(f"The model is in {model.directory}. {model.card.calibration_note}")
    return {"model": str(model.directory)}
