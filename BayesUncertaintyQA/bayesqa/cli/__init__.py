"""The `bayesqa` command, and the same commands for other front ends."""

import argparse
import importlib
import io
import logging
import pkgutil
import sys
from collections.abc import Sequence

from bayesqa.cli import commands
from bayesqa.cli.exit_status import EXIT_STATUS
from bayesqa.cli.options import Scores
from bayesqa.cli.progress_bar import create_progress_bar
from bayesqa.core.allocator import configure_allocator
from bayesqa.core.error_handling import convert_resource_error
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import DISCLAIMER
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.version import __version__

REFUSED, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayesqa",
        description="Segment a CT or MR scan with a Bayesian network and see where the contour is probably wrong.",
        epilog=DISCLAIMER,
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{found.name}")
        summary = str(command.__doc__).splitlines()[0]
        subparser = subparsers.add_parser(found.name, help=summary, description=command.__doc__, epilog=DISCLAIMER)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run_command)
    return parser


def run(arguments: Sequence[str], progress: Progress = ignore_progress) -> Scores:
    """Run a command for a front end that shows progress and errors itself.

    Args:
        arguments: The command line after `bayesqa`.
        progress: Called with a fraction and the name of the stage.

    Returns:
        The command's scores and output paths, by name.

    Raises:
        InputError: If the input is refused.
    """
    options = build_parser().parse_args(arguments)
    try:
        return options.run(options, progress) or {}
    except Exception as error:
        if (converted := convert_resource_error(error)) is error:
            raise
        raise converted from error


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, 2 for refused input, or a command's own. A fault ends in a traceback, and so in 1."""
    configure_allocator()
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        with create_progress_bar() as progress:
            scores = run(sys.argv[1:] if arguments is None else arguments, progress)
    except InputError as error:
        print(f"bayesqa: {error}", file=sys.stderr)
        return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # As after `| head`. Python would trip on it again when it flushes at exit.
        sys.stdout = io.StringIO()
        return PIPE_CLOSED
    return int(scores.get(EXIT_STATUS, 0))
