"""The state that a run starts from: new, resumed, or forked from another run."""

from dataclasses import replace
from pathlib import Path

from bayesqa.core import schema
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import ModelCard
from bayesqa.predictors.organnet.network.weights import Networks
from bayesqa.training.checkpoint import Checkpoint, TrainingProgress
from bayesqa.training.options import TrainingOptions

CHECKPOINT_FILE = "checkpoint.safetensors"
_BUDGET = ("steps", "minutes")


def merge_resumed_options(requested: TrainingOptions, stored: ModelCard, directory: Path) -> TrainingOptions:
    """The stopped run's options. Only its budget may change; anything left at its default is taken as it was."""
    stored_options = stored.training["options"]
    before = schema.TRAINING_OPTIONS.from_json(TrainingOptions, {"folds": 0} | stored_options)
    for name in stored_options.keys() - {*_BUDGET, "parent"}:
        if getattr(requested, name) not in (getattr(before, name), getattr(TrainingOptions(), name)):
            raise InputError(
                f"The run in {directory} has {name} = {getattr(before, name)}, not {getattr(requested, name)}. "
                "Resume it without that option, or train into another directory."
            )
    has_budget = any(getattr(requested, name) is not None for name in _BUDGET)
    return replace(before, steps=requested.steps, minutes=requested.minutes) if has_budget else before


def load_initial_state(card: ModelCard, networks: Networks, fork: Path | None) -> Checkpoint:
    """A fork takes over the other run's position, and the networks that it had begun to train."""
    if fork is None:
        return Checkpoint(card, TrainingProgress(), networks.state_dict(), {})
    other = Checkpoint.from_file(fork)
    started_stage_count = other.position.stage + (other.position.step > 0)
    prefixes = ("locator.", *(f"members.{index}." for index in range(started_stage_count - 1)))
    trained = {name: value for name, value in other.networks.items() if name.startswith(prefixes)}
    return replace(other, card=card, networks=networks.state_dict() | trained)
