"""Make a worklist from a directory of cases, in a process of its own, while the review goes on."""

from collections.abc import Callable
from pathlib import Path

from bayesqa.worker.client import Worker, WorkerRequest
from bayesqa.worker.jobs import RunOptions
from BayesUncertaintyQALib.command_job import run_command


class Intake:
    def __init__(self, on_ended: Callable[[str | None], None]) -> None:
        """`on_ended` receives the error message, if there was an error."""
        self._worker, self._on_ended = Worker(), on_ended
        self.fraction, self.is_watching = 0.0, False
        self.settle_seconds: float | None = None
        """How long a watched case's files must stay unchanged. None takes the command's default."""

    @property
    def is_running(self) -> bool:
        return self._worker.is_busy

    def start_check(self, directory: Path, output_directory: Path, options: RunOptions, *, watch: bool) -> None:
        self.stop_check()
        self.fraction, self.is_watching = 0.0, watch
        values = [
            *((name, getattr(options, name)) for name in ("model", "device", "sensitivity", "protocol")),
            *(("against", source) for source in options.against),
            ("settle", self.settle_seconds if watch else None),
            ("output", output_directory),
        ]
        flags = [f"--{name}={value}" for name, value in values if value is not None] + ["--watch"] * watch
        arguments = ["check", *flags, "--", str(directory)]
        # A case's warnings and its refusal are stored in the worklist.
        self._worker.submit_request(
            WorkerRequest(
                run_command,
                (arguments,),
                self._finish_check,
                self._finish_check,
                self._set_progress,
                on_notice=lambda _: None,
            )
        )

    def poll_events(self) -> None:
        self._worker.poll_events()

    def stop_check(self) -> None:
        """Finished cases stay, and the same check later skips them."""
        self._worker.stop_process()

    def _set_progress(self, fraction: float, stage: str) -> None:
        self.fraction = fraction

    def _finish_check(self, error_message: str | None) -> None:
        self.stop_check()
        self._on_ended(error_message)
