"""The models of a study for one seed. Training stages that methods have in common run once."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from bayesqa.core.methods import METHODS, Method
from bayesqa.core.progress import Progress
from bayesqa.datasets.dataset import Dataset
from bayesqa.predictors.model_directory import CARD_FILE, Model, load_model
from bayesqa.training.objectives import AVU_START
from bayesqa.training.options import TrainingOptions
from bayesqa.training.state import CHECKPOINT_FILE
from bayesqa.training.trainer import train_model, train_until

BASELINE = "det"


def get_control_method(method: str) -> str:
    """The method without AvU, or else the baseline."""
    return _get_method_name(replace(METHODS[method], avu=False)) if METHODS[method].avu else BASELINE


@dataclass(frozen=True)
class ModelFamily:
    dataset: Dataset
    directory: Path
    options: TrainingOptions
    device: str
    _prefix_checkpoints: dict[str, Path] = field(default_factory=dict)

    def get_or_train_model(self, method: str, alpha: float | None, progress: Progress) -> Model:
        """Load the model if it is complete, otherwise train or resume it. `alpha` is None without AvU."""
        directory = self.directory / (method if alpha is None else f"{method}-{alpha:g}")
        if not (directory / CARD_FILE).exists():
            options = replace(self.options, method=method, alpha=self.options.alpha if alpha is None else alpha)
            fork = self._get_fork_checkpoint(method, progress)
            train_model(
                self.dataset,
                directory,
                options,
                device=self.device,
                resume=True,
                fork=fork,
                calibrated=False,
                progress=progress,
            )
        return load_model(directory)

    def _get_fork_checkpoint(self, method: str, progress: Progress) -> Path:
        row = METHODS[method]
        single_method = _get_method_name(replace(row, members=1, perturbs_input=False))
        if single_method != method:
            return self.get_or_train_model(single_method, None, progress).directory / CHECKPOINT_FILE
        locator = self._train_shared_prefix("locator", BASELINE, 1, None, progress)
        base_method = _get_method_name(replace(row, avu=False))
        if any(other.avu and get_control_method(name) == base_method for name, other in METHODS.items()):
            return self._train_shared_prefix(f"{base_method}-before-avu", base_method, 1 + AVU_START, locator, progress)
        return locator

    def _train_shared_prefix(
        self, name: str, method: str, stop_at: float, fork: Path | None, progress: Progress
    ) -> Path:
        if name not in self._prefix_checkpoints:
            directory, options = self.directory / "shared" / name, replace(self.options, method=method)
            self._prefix_checkpoints[name] = train_until(
                self.dataset, directory, options, stop_at, device=self.device, fork=fork, progress=progress
            )
        return self._prefix_checkpoints[name]


def _get_method_name(row: Method) -> str:
    return next(name for name, other in METHODS.items() if replace(other, title=row.title) == row)
