import numpy as np
import pytest

from bayesqa.evaluation.edit_trends import LESS_EDITING, MORE_EDITING, compute_trends
from bayesqa.evaluation.statistics import adjust_p_values
from bayesqa.metrics.control_charts import DECREASE, INCREASE, compute_control_chart


def create_edits(rng, count, edit_probability=0.6, scale=1.0):
    lengths = scale * rng.lognormal(4, 0.5, count) * (rng.random(count) < edit_probability)
    return [{"unedited": int(not x), "added_path_length_mm": x, "surface_dice": 1 / (1 + x / 500)} for x in lengths]


def get_signals(rows):
    (trend,) = compute_trends([row | {"case": i, "date": i, "structure": "lens"} for i, row in enumerate(rows)])
    return trend.signals


def test_false_signal_rate_is_below_one_per_500_cases():
    rng = np.random.default_rng(0)
    assert np.mean([len(get_signals(create_edits(rng, 500))) for _ in range(30)]) < 0.6


@pytest.mark.parametrize(
    ("change", "expected"),
    [({"scale": 0.5}, LESS_EDITING), ({"edit_probability": 0}, LESS_EDITING), ({"scale": 2}, MORE_EDITING)],
)
def test_sustained_change_gives_one_active_signal(change, expected):
    rng = np.random.default_rng(1)
    (signal,) = get_signals(create_edits(rng, 150) + create_edits(rng, 200, **change))
    assert (signal["signal"], signal["end_date"]) == (expected, None)
    assert 150 <= signal["signal_index"] < 180


def test_signal_ends_with_its_cause_and_leaves_the_baseline_unchanged():
    values = np.random.default_rng(0).normal(size=200)
    values[80:120] += 5
    chart = compute_control_chart(values.tolist())
    (excursion,) = chart.excursions
    assert excursion.direction == INCREASE
    assert 80 < excursion.signal_index < 90
    assert 120 < excursion.end_index < 160
    assert chart.center == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("binary", [False, True])
def test_constant_baseline_signals_only_a_change(binary):
    assert not compute_control_chart([1] * 500, binary=binary).excursions
    (excursion,) = compute_control_chart([1] * 50 + [0] * 15, binary=binary).excursions
    assert excursion.direction == DECREASE


def test_holm_correction_matches_worked_example():
    assert adjust_p_values([0.01, 0.04, np.nan, 0.03, 0.005]) == pytest.approx(
        [0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True
    )
