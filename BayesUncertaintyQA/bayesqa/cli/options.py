"""Options that mean the same in every command."""

from argparse import ArgumentParser, _ArgumentGroup
from pathlib import Path

Scores = dict[str, float | str]
"""The return values of a command, by name."""


def add_output(parser: ArgumentParser, contents: str = "the results", default: Path | None = None) -> None:
    """Add `-o` and `--overwrite`. `contents` describes the directory in the help."""
    text = f"directory for {contents}"
    parser.add_argument("-o", "--output", type=Path, required=not default, default=default, metavar="DIR", help=text)
    parser.add_argument("--overwrite", action="store_true", help="replace what is there, but never a reviewer's edits")


def add_computing(parser: ArgumentParser) -> None:
    """Add `--seed` and `--device`."""
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="one seed gives one result (default: 0)")
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto takes a GPU if there is one"
    )


def add_grid(parser: ArgumentParser | _ArgumentGroup) -> None:
    """Add `--spacing` and `--patch`, which replace the planned values."""
    axes = ("X", "Y", "Z")
    parser.add_argument("--spacing", dest="spacing_mm", type=float, nargs=3, metavar=axes, help="voxel spacing in mm")
    parser.add_argument("--patch", type=int, nargs=3, metavar=axes, help="patch size in voxels")


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, metavar="MODEL", help="a name from `bayesqa models`, or a model's directory"
    )


def add_samples(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--samples", type=int, metavar="N", help="Monte Carlo samples (default: 8, or 4 for several regions)"
    )
