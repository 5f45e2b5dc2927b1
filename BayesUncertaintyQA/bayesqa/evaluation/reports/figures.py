"""The figures of an evaluation, each as a data URI."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayesqa.evaluation import measures
from bayesqa.evaluation.evaluation import Evaluation
from bayesqa.evaluation.scores import CURVE_POINTS
from bayesqa.metrics.calibration import Reliability
from bayesqa.reports.plots import create_subplots, figure_to_data_uri, get_series_color

_GUIDE = {"color": "0.55", "linestyle": ":", "linewidth": 1}
_ORDERS = {"dice_by_rank": "By rank", "dice_by_entropy": "By mean entropy", "dice_at_random": "At random"}


def plot_uncertainty_curves(evaluation: Evaluation) -> str:
    with create_subplots(4, 3.0 + 0.2 * _count_legend_rows(evaluation)) as (figure, (roc, prc, avu, reliability)):
        for index, part in enumerate(evaluation.models.values()):
            for axis, name in ((roc, "roc"), (prc, "prc"), (avu, "avu")):
                axis.plot(CURVE_POINTS, part.compute_mean_curve(name), color=get_series_color(index), linewidth=1.3)
            prc.axhline(part.compute_mean("chance"), **(_GUIDE | {"color": get_series_color(index)}))
            _plot_reliability(reliability, part, "reliability", index)
        roc.plot((0, 1), (0, 1), **_GUIDE)
        roc.set(title="ROC", xlabel="p(uncertain | accurate)", ylabel="p(uncertain | failure)")
        prc.set(title="PR (dotted: chance)", xlabel="Recall", ylabel="Precision", ylim=(0, None))
        avu.set(title="Accuracy versus uncertainty", xlabel="Entropy threshold", ylabel="AvU")
        reliability.set(title="Reliability", xlabel="Predicted probability", ylabel="Share right")
        if _count_legend_rows(evaluation):
            _add_legend(figure, list(evaluation.models))
        return figure_to_data_uri(figure)


def plot_score_distributions(evaluation: Evaluation, names: Sequence[str]) -> str:
    """A box for each model. One model alone has a box for each structure."""
    groups = (
        {model: (part, None) for model, part in evaluation.models.items()}
        if len(evaluation.models) > 1
        else {structure: (evaluation, structure) for structure in evaluation.structures}  # type: ignore[misc]
    )
    with create_subplots(len(names), 1.0 + 0.32 * len(groups)) as (figure, axes):
        for axis, name in zip(axes, names, strict=True):
            for index, (part, structure) in enumerate(groups.values()):
                values = np.array([v for v in part.get_values(name, structure).values() if np.isfinite(v)])
                if values.size:
                    lowest, first, median, third, highest = np.percentile(values, (0, 25, 50, 75, 100))
                    axis.hlines(index, lowest, highest, "0.6", linewidth=0.8, zorder=1)
                    axis.barh(index, third - first, 0.6, first, color="0.93", edgecolor="0.45", linewidth=0.8)
                    axis.vlines(median, index - 0.3, index + 0.3, "0.1", zorder=4)
                    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, values.size)
                    axis.scatter(values, index + jitter, 9, color=get_series_color(index), zorder=3)
            axis.use_sticky_edges = False
            axis.set(title=measures.ALL[name].title, ylim=(len(groups) - 0.4, -0.6))
            axis.set_yticks(range(len(groups)), list(groups) if axis is axes[0] else [""] * len(groups))
        return figure_to_data_uri(figure)


def plot_review_curves(evaluation: Evaluation) -> str:
    """Of one model."""
    with create_subplots(4, 3.0) as (figure, (prc, reliability, corrected, predicted)):
        for index, name in enumerate(("risk", "entropy")):
            prc.plot(
                CURVE_POINTS,
                evaluation.compute_mean_curve(f"surround_{name}_prc"),
                color=get_series_color(index),
                label=name.title(),
            )
        prc.axhline(evaluation.compute_mean("surround_chance"), label="Chance", **_GUIDE)
        prc.set(title="Failures in the surround", xlabel="Recall", ylabel="Precision", ylim=(0, None))
        _plot_reliability(reliability, evaluation, "risk_reliability", 0)
        reliability.set(title="Reliability of risk", xlabel="Risk", ylabel="Share of failures")
        for index, (name, label) in enumerate(_ORDERS.items()):
            corrected.plot(evaluation.compute_mean_curve(name), ".-", color=get_series_color(index), label=label)
        corrected.set(title="Findings made right", xlabel="Findings corrected", ylabel="Dice", xticks=range(0, 11, 2))
        for index, structure in enumerate(evaluation.structures):
            points = (list(evaluation.get_values(name, structure).values()) for name in ("dice", "predicted_dice"))
            predicted.scatter(*points, 12, color=get_series_color(index), label=f" {structure}")
        predicted.axline([evaluation.compute_mean("dice")] * 2, slope=1, **_GUIDE)
        predicted.set(title="Predicted Dice", xlabel="True Dice", ylabel="Predicted")
        for axis in (prc, corrected, predicted):
            axis.legend(fontsize=8)
        return figure_to_data_uri(figure)


def _plot_reliability(axis: Any, evaluation: Evaluation, name: str, index: int) -> None:
    """Over the voxels of all the cases."""
    pooled = Reliability(evaluation.compute_mean_curve(name))
    axis.plot(pooled.confidence, pooled.accuracy, ".-", color=get_series_color(index), linewidth=1.3)
    axis.axline((0.5, 0.5), slope=1, **_GUIDE)


def _count_legend_rows(evaluation: Evaluation) -> int:
    return 0 if len(evaluation.models) == 1 else 1 + len(evaluation.models) // 8


def _add_legend(figure: Figure, names: Sequence[str]) -> None:
    handles = [Line2D([], [], color=get_series_color(index)) for index in range(len(names))]
    # matplotlib would hide a name that starts with an underscore.
    figure.legend(handles, [f" {name}" for name in names], loc="outside lower center", ncols=min(8, len(names)))
