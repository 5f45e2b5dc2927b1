"""A worker's job that runs a `bayesqa` command, so that the panel and the command write the same worklist."""

from collections.abc import Sequence
from functools import partial

from bayesqa.worker.jobs import EventEmitter


def run_command(emit_event: EventEmitter, arguments: Sequence[str]) -> None:
    from bayesqa import cli

    cli.run(list(arguments), partial(emit_event, "progress"))
