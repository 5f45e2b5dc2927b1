"""The networks of a run in the order that they are trained, each with its fraction of the budget."""

from collections.abc import Sequence

import numpy as np

from bayesqa.core.model_card import ModelCard
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.weights import Networks
from bayesqa.training.loop import Stage
from bayesqa.training.objectives import LocatorObjective, SegmentationObjective
from bayesqa.training.options import DEFAULT_STEPS, TrainingOptions
from bayesqa.training.preparation import PreparedCase

_MAX_LOCATOR_STEPS = 4000
_LOCATOR_TIME_FRACTION = 0.15
_FINE_TUNING_RATE_FACTOR = 0.25
_MAX_VALIDATION_CASES = 8


def plan_stages(
    card: ModelCard,
    networks: Networks,
    training: Sequence[PreparedCase],
    validation: Sequence[PreparedCase],
    options: TrainingOptions,
    device_config: DeviceConfig,
) -> list[Stage]:
    steps = DEFAULT_STEPS if options.steps is None and options.minutes is None else options.steps
    seconds = 60 * (options.minutes or 0)
    rate = options.learning_rate * (_FINE_TUNING_RATE_FACTOR if options.parent else 1)
    localizer_steps = options.locator_steps or (steps and min(steps, _MAX_LOCATOR_STEPS))
    if not np.any([case.locator.known for case in training], axis=0).all():
        localizer_steps = 0  # Fine-tuning on some of the structures would make the localizer forget the others.
    localizer_objective = LocatorObjective(
        networks.locator, card, None, [case.locator for case in training], options, device_config
    )
    stages = [
        Stage(
            "locator",
            localizer_objective,
            rate,
            _LOCATOR_TIME_FRACTION,
            localizer_steps,
            seconds * _LOCATOR_TIME_FRACTION,
        )
    ]
    regions, fraction = card.plan.regions, (1 - _LOCATOR_TIME_FRACTION) / len(networks.members)
    for index, region in enumerate(regions):
        examples, held_out = (
            [example for case in cases if (example := case.regions[index])] for cases in (training, validation)
        )
        held_out = [example for example in held_out if not example.is_coarse] or held_out
        held_out = held_out[:: max(1, round(len(held_out) / _MAX_VALIDATION_CASES))]
        for number, member in enumerate(networks.get_members(index), 1):
            name = f"member {number} of {card.members}" if card.members > 1 else "network"
            name += f" for region {index + 1} of {len(regions)}" if len(regions) > 1 else ""
            objective = SegmentationObjective(member, card, region, examples, options, device_config)
            # A fine-tuning set may label no structure of a region, whose networks then stay as they are.
            stages.append(
                Stage(name, objective, rate, fraction, steps if examples else 0, seconds * fraction, held_out)
            )
    return stages
