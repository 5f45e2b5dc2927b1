"""What the commands that score models on a data set have in common."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from bayesqa.cli.options import add_computing, add_output, add_samples

if TYPE_CHECKING:
    from bayesqa.datasets.dataset import Dataset


def add_scoring(parser: ArgumentParser) -> None:
    parser.add_argument(
        "dataset", type=Path, metavar="DATASET", help="a directory of scans with their reference contours"
    )
    add_output(parser, "the report and the tables")
    parser.add_argument("--names", type=Path, metavar="FILE", help="a name map: which contour is which structure")
    add_samples(parser)
    add_computing(parser)


def add_tolerance(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance", type=float, metavar="MM", help="errors narrower than this are no failures (default: the model's)"
    )


def open_dataset(options: Namespace, structures: list[str] | None = None) -> "Dataset":
    from bayesqa.datasets.dataset import read_dataset
    from bayesqa.terminology.name_maps import load_known_names

    return read_dataset(options.dataset, options.seed, structures, load_known_names(options.names))
