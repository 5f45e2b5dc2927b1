"""Fit the small networks of a calibration, and the predicted Dice, on arrays.

Errors are rarer on training cases than on a new patient, so held-out cases get an offset of their own, and that is the
one that is stored.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor
from torch.nn import functional

from bayesqa.core.calibration import DiceRegression
from bayesqa.core.perceptron import Perceptron
from bayesqa.qa.quality import PRIOR_SLOPES

_HIDDEN_COUNT, _BATCH_SIZE = 24, 2048
_HELD_OUT_WEIGHT = 4
"""A network errs in other ways on cases that it has learned, so the others count more."""
_RIDGE, _HUBER, _REWEIGHTINGS = 0.1, 0.1, 20
_INTERVAL_QUANTILE = 0.9
_USUAL_SPREAD, _USUAL_SPREAD_CASES = 0.25, 5
"""The spread of ln(1 - Dice) at unseen clinics, and for how many cases it counts. A few can be alike by chance."""


def fit_perceptron(
    features: np.ndarray,
    targets: np.ndarray,
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    output_count: int,
    seed: int,
    step_count: int = 1000,
    weight_decay: float = 0.3,
) -> Perceptron:
    """`features` and `targets` have one column for each sample. `compute_loss` gets one row for each."""
    inputs, expected = torch.tensor(features.T.copy()), torch.tensor(targets.T.copy()).float()
    mean, deviation = inputs.mean(0), inputs.std(0).nan_to_num()
    # A constant feature gets no weight, so that another value of it later changes nothing.
    scale = torch.where(deviation > 1e-4, 1 / (deviation + 1e-3), 0)
    inputs = functional.pad((inputs - mean) * scale, (0, 1), value=1)
    generator = torch.Generator().manual_seed(seed)
    hidden = (0.2 * torch.randn(_HIDDEN_COUNT, inputs.shape[1], generator=generator)).requires_grad_()
    output = torch.zeros(output_count, _HIDDEN_COUNT, requires_grad=True)
    biases = torch.full((output_count,), -2.0, requires_grad=True)
    optimizer = torch.optim.AdamW([hidden, output], weight_decay=weight_decay)
    optimizer.add_param_group({"params": [biases], "weight_decay": 0})
    for step in range(step_count):
        for group in optimizer.param_groups:
            group["lr"] = 0.02 * (1 - step / step_count)
        batch = torch.randint(len(inputs), (_BATCH_SIZE,), generator=generator)
        optimizer.zero_grad()
        compute_loss((inputs[batch] @ hidden.T).relu() @ output.T + biases, expected[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        weights = hidden[:, :-1] * scale
        unscaled = torch.column_stack([weights, hidden[:, -1] - weights @ mean])
        return Perceptron.from_layers(unscaled.numpy(), torch.column_stack([output, biases]).numpy())


def fit_risk(features: np.ndarray, is_failure: np.ndarray, is_held_out: np.ndarray, seed: int) -> Perceptron:
    """`features` is (features, voxels); the other two have a boolean for each voxel."""
    weights = np.where(is_held_out, _HELD_OUT_WEIGHT, 1)

    def compute_loss(outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], targets[:, 0], targets[:, 1])

    network = fit_perceptron(features, np.array([is_failure, weights / weights.mean()]), compute_loss, 1, seed)
    if is_held_out.any():
        logits, rate = network(features[:, is_held_out])[0], np.clip(is_failure[is_held_out].mean(), 1e-4, 1 - 1e-4)
        return network.shift_outputs(
            [optimize.brentq(lambda shift: special.expit(logits + shift).mean() - rate, -50, 50)]
        )
    return network


def fit_dice(features: np.ndarray, dice: np.ndarray, is_held_out: np.ndarray) -> DiceRegression:
    """Ridge regression of ln(1 - Dice), with shared slopes and an offset for each structure.

    Its loss is Huber's, since a few references are plainly wrong or cut short.

    `dice` is (cases, structures), with NaN where unknown, and `features` holds `compute_dice_features` for each case.
    """
    cases, structures = np.nonzero(np.isfinite(dice))
    features, is_held_out = features[cases, structures], is_held_out[cases]
    one_hot = np.eye(dice.shape[1])[structures]
    design = np.column_stack([features, one_hot, one_hot * is_held_out[:, None], is_held_out])
    excess = np.log(np.maximum(1 - dice[cases, structures], 0.01)) - features @ PRIOR_SLOPES
    slopes, count = len(PRIOR_SLOPES), dice.shape[1]
    # One structure's few held-out cases move its offset only so far from that of the others.
    penalty = np.diag([*[_RIDGE] * slopes, *[1e-3] * count, *[10] * count, 1e-3])
    residuals = np.zeros(len(excess))
    for _ in range(_REWEIGHTINGS):
        weighted = design.T * (_HUBER / np.maximum(np.abs(residuals), _HUBER))
        solution = np.linalg.solve(weighted @ design + penalty, weighted @ excess)
        residuals = excess - design @ solution
    spread = max(np.sqrt(np.mean(part**2)) for part in (residuals, residuals[is_held_out]) if part.size)
    # A prediction interval: offset and spread are only as sure as the number of held-out cases allows.
    held_out_count = max(2, int(is_held_out.sum()))
    pooled = np.sqrt(np.average(np.square((spread, _USUAL_SPREAD)), weights=(held_out_count, _USUAL_SPREAD_CASES)))
    spread = max(spread, pooled)
    margin = (
        spread
        * np.sqrt((held_out_count + 1) / (held_out_count - 1))
        * special.stdtrit(held_out_count - 1, _INTERVAL_QUANTILE)
    )
    return DiceRegression(
        slopes=tuple((solution[:slopes] + PRIOR_SLOPES).round(4).tolist()),
        offsets=tuple((solution[slopes:-1].reshape(2, count).sum(0) + solution[-1]).round(4).tolist()),
        margin=round(float(margin), 4),
    )
