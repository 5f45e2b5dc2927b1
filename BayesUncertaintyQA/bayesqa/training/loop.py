"""The training loop, on arrays. A step depends only on the seed and its number, so a resumed run is the same run."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed, nn

from bayesqa.core.progress import Progress
from bayesqa.training.checkpoint import Checkpoint, TrainingProgress
from bayesqa.training.distributed import get_rank, is_shared
from bayesqa.training.objectives import Objective
from bayesqa.training.optimizer import MuonOptimizer
from bayesqa.training.volume_cache import TrainingSubject

CHECKPOINT_SECONDS = 30
_CURVE_POINTS = 25


@dataclass(frozen=True)
class Stage:
    """One network and its budget: `steps`, or else `seconds`."""

    name: str
    objective: Objective
    learning_rate: float
    time_fraction: float
    """Of the whole run's time."""
    steps: int | None
    seconds: float
    validation: Sequence[TrainingSubject] = ()

    def get_completed_fraction(self, position: TrainingProgress) -> float:
        if self.steps == 0:
            return 1.0
        return min(1.0, position.seconds / self.seconds if self.steps is None else position.step / self.steps)


def run_stages(
    stages: Sequence[Stage],
    state: Checkpoint,
    stop_at: float,
    save: Callable[[], None],
    progress: Progress,
) -> None:
    """Move `state` along, to the end or to `stop_at`, which counts stages and their fractions."""
    position = state.position
    while position.stage < min(len(stages), stop_at):
        stage = stages[position.stage]
        before = sum(earlier.time_fraction for earlier in stages[: position.stage])
        saved_at = time.monotonic()
        for fraction in _iterate_steps(stage, state, stop_at - position.stage):
            if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                save()
                saved_at = time.monotonic()
            progress(before + fraction * stage.time_fraction, f"Training: {stage.name}")
        is_finished = stage.get_completed_fraction(position) == 1
        if is_finished:
            position.stage, position.step, position.seconds, state.optimizer = position.stage + 1, 0, 0.0, {}
        save()
        if not is_finished:
            return


def take_step(
    objective: nn.Module, optimizer: MuonOptimizer, rng: np.random.Generator, fraction: float, rate: float
) -> dict[str, float]:
    objective.zero_grad()
    terms = objective(rng, fraction)
    values = torch.stack(list(terms.values()))
    values.sum().backward()
    # One odd patch must not steer the momentum for many steps, and one overflow must not end the run.
    if nn.utils.clip_grad_norm_(objective.parameters(), 1.0, foreach=True).isfinite():
        optimizer.update_parameters(rate * _compute_learning_rate_factor(fraction))
    return dict(zip(terms, values.tolist(), strict=True))


def _iterate_steps(stage: Stage, state: Checkpoint, until: float) -> Iterator[float]:
    """Yield the stage's fraction after each step, with `state` ready to be saved."""
    objective, position = stage.objective.train(), state.position
    optimizer = MuonOptimizer(objective)
    optimizer.load_state(state.optimizer)
    replica = nn.parallel.DistributedDataParallel(objective) if is_shared() else objective
    recent: dict[str, list[float]] = defaultdict(list)
    while (fraction := stage.get_completed_fraction(position)) < min(1, round(until, 9)):
        started = time.monotonic()
        rng = np.random.default_rng((objective.options.seed, position.stage, position.step, get_rank()))
        for name, value in take_step(replica, optimizer, rng, fraction, stage.learning_rate).items():
            recent[name].append(value)
        elapsed = torch.tensor(
            time.monotonic() - started, device=objective.device_config.device if is_shared() else "cpu"
        )
        if is_shared():  # All processes must agree on when time is up.
            distributed.broadcast(elapsed, 0)
        position.step += 1
        position.seconds += float(elapsed)
        state.optimizer = optimizer.get_state()
        if int(stage.get_completed_fraction(position) * _CURVE_POINTS) > int(fraction * _CURVE_POINTS):
            losses = {name: float(np.mean(values)) for name, values in recent.items()}
            scores = (
                objective.compute_validation_metrics(stage.validation) if stage.validation and get_rank() == 0 else {}
            )
            position.curves.append({"network": stage.name, "step": position.step, **losses, **scores})
            recent.clear()
        yield stage.get_completed_fraction(position)


def _compute_learning_rate_factor(fraction: float) -> float:
    """A short warm-up, a plateau and a long linear decay."""
    return float(np.interp(fraction, (0, 0.02, 0.3, 1), (0.05, 1, 1, 0.01)))
