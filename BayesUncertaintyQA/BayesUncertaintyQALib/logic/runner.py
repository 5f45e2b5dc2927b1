"""Run worker jobs on nodes, one at a time. A result is added only if its scan is unchanged."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.qa.opinions import OpinionSource
from bayesqa.terminology.matching import deduplicate_names
from bayesqa.terminology.name_maps import load_known_names
from bayesqa.worker import jobs
from bayesqa.worker.client import Worker, WorkerRequest
from bayesqa.worker.display_result import DisplayResult
from bayesqa.worker.jobs import RunOptions
from BayesUncertaintyQALib.logic.case import SceneCase
from BayesUncertaintyQALib.logic.display import ERRORS, CaseDisplay
from BayesUncertaintyQALib.logic.patients import get_public_node_name
from BayesUncertaintyQALib.logic.reference import ReferenceComparison
from BayesUncertaintyQALib.logic.segments import add_segmentation, read_contours
from BayesUncertaintyQALib.logic.volumes import Node, get_volume_grid, has_voxels, remove_node, volume_to_scan

_SCAN_CHANGED_MESSAGE = "The scan was removed or changed during the run, so the result was dropped."


@dataclass
class Run:
    scan: Node = None
    fraction: float = 0.0
    stage: str = "Starting"
    started: float | None = None
    preview: Node = None
    notices: list[str] = field(default_factory=list)
    value: Any = None
    """The return value, usually a `SceneCase`."""
    error_message: str | None = None
    """Set if the run failed. A canceled run has neither this nor `value`."""

    @property
    def remaining_seconds(self) -> float | None:
        if self.started is None or self.fraction < 0.25:
            return None
        return (time.monotonic() - self.started) * (1 - self.fraction) / self.fraction


class Runner:
    """Usable without the panel: `start_segmentation`, then `wait_for_result`."""

    def __init__(self, scene: Any) -> None:
        self.scene, self.worker = scene, Worker()
        self.run: Run | None = None
        self.device: str | None = None
        self.on_change: Callable[[], None] = lambda: None
        self.on_end: Callable[[Run], None] = lambda run: None
        self._preloaded: tuple[str, str] | None = None
        self._observers = [
            scene.AddObserver(scene.StartCloseEvent, lambda *_: self.cancel_run()),
            scene.AddObserver(scene.NodeRemovedEvent, lambda *_: self._require_scan()),
        ]

    def submit_request(self, request: WorkerRequest) -> None:
        """Queue work that is no run: it shows no progress, and is dropped if a run is cancelled."""
        self.worker.submit_request(request)
        self.on_change()

    def preload_model(self, options: RunOptions) -> None:
        def set_device(device: str) -> None:
            self.device = device
            self.on_change()

        if (options.model, options.device) != self._preloaded:
            self._preloaded, self.device = (options.model, options.device), None
            # The run reports the same errors and notices.
            self.submit_request(
                WorkerRequest(jobs.preload_model, (options,), set_device, lambda _: None, on_notice=lambda _: None)
            )

    def start_segmentation(self, volume: Node, options: RunOptions) -> None:
        self.start_job(
            jobs.segment_scan, (volume_to_scan(volume), options), partial(SceneCase.create_from_result, volume), volume
        )

    def start_assessment(self, volume: Node, paths: list[Path], calibration: Path | None, options: RunOptions) -> None:
        arguments = volume_to_scan(volume), paths, calibration, options
        self.start_job(jobs.assess_predictions, arguments, partial(SceneCase.create_from_result, volume), volume)

    def start_check(
        self, volume: Node, contours: Node, options: RunOptions, opinions: Sequence[Node] = (), reference: Node = None
    ) -> None:
        """Check a copy of `contours` against `opinions`, which are all segmentations or label maps, and hide them.

        With a `reference`, the case opens with its failure map.
        """

        def create_case(display_result: DisplayResult) -> SceneCase:
            case = SceneCase.create_from_result(volume, display_result, f"{contours.GetName()} checked")
            for node in (contours, *opinions):
                node.SetDisplayVisibility(False)
            if reference:
                ReferenceComparison(case).set_source(reference)
                CaseDisplay(case).layer = ERRORS
            return case

        def read_node_contours(node: Node) -> list[Contour]:
            return deduplicate_names(read_contours(node, volume).values())

        sources = [OpinionSource(get_public_node_name(node, volume), read_node_contours(node)) for node in opinions]
        options = replace(options, against=(*sources, *options.against))
        arguments = volume_to_scan(volume), read_node_contours(contours), options, load_known_names()
        self.start_job(jobs.check_contours, arguments, create_case, volume)

    def finish_immediately(self, finish: Callable[[], Any], notices: Sequence[str] = ()) -> None:
        """Complete a run that needs no worker job. `finish` returns its value."""
        self._complete_run(Run(notices=list(notices)), finish)

    def start_job(
        self, job: Callable[..., Any], arguments: tuple[Any, ...], finish: Callable[[Any], Any], scan: Node = None
    ) -> None:
        """Cancel the current run, and start `job`. `finish` converts its return value to the run's value."""
        self.cancel_run()
        run = self.run = Run(scan)
        state = _get_volume_state(scan)

        def on_progress(fraction: float, stage: str) -> None:
            run.fraction, run.stage, run.started = fraction, stage, run.started or time.monotonic()
            self.on_change()

        def on_preview(contours: list[Contour]) -> None:
            remove_node(run.preview)
            run.preview = scan and add_segmentation(scan, "First contour", contours, transient=True)
            self.on_change()

        def get_value(value: Any) -> Any:
            if _get_volume_state(scan) != state:
                raise InputError(_SCAN_CHANGED_MESSAGE)
            return finish(value)

        def on_done(value: Any) -> None:
            self.run = None  # `finish` may start the next.
            self._complete_run(run, partial(get_value, value))

        def on_failed(error_message: str) -> None:
            run.error_message = error_message
            self._finish_run(run)

        self.worker.submit_request(
            WorkerRequest(job, arguments, on_done, on_failed, on_progress, on_preview, run.notices.append)
        )
        self.on_change()

    def cancel_run(self) -> None:
        if self.run:
            self.worker.stop_process()
            self._finish_run(self.run)

    def wait_for_result(self) -> Any:
        """Block until the run ends. Returns its value, or raises `InputError` with the reason that it has none."""
        run = self.run
        self.worker.wait_until_idle()
        if run and run.error_message:
            raise InputError(run.error_message)
        return run and run.value

    def stop_worker(self) -> None:
        for observer in self._observers:
            self.scene.RemoveObserver(observer)
        self.worker.stop_process()

    def _require_scan(self) -> None:
        if self.run and self.run.scan and not self.scene.IsNodePresent(self.run.scan):
            self.run.error_message = _SCAN_CHANGED_MESSAGE
            self.cancel_run()

    def _complete_run(self, run: Run, finish: Callable[[], Any]) -> None:
        try:
            run.value = finish()
        except InputError as error:
            run.error_message = str(error)
        finally:
            self._finish_run(run)

    def _finish_run(self, run: Run) -> None:
        if self.run is run:
            self.run = None
        if not self.worker.pid:
            self._preloaded = None
        remove_node(run.preview)
        self.on_end(run)


def _get_volume_state(volume: Node) -> Any:
    return has_voxels(volume) and (
        get_volume_grid(volume),
        volume.GetImageData().GetPointData().GetScalars().GetMTime(),
    )
