import numpy as np
from scipy import special, stats

from bayesqa.core.perceptron import Perceptron
from bayesqa.training.fitting import fit_dice, fit_risk


def test_risk_network_fits_held_out_cases_and_round_trips():
    rng = np.random.default_rng(0)
    features = rng.normal((5, -2, 0), (3, 0.1, 1), (60_000, 3)).T.astype(np.float32)
    is_held_out = rng.random(60_000) < 0.3
    logits = np.abs(features[2]) + (features[0] - 5) / 3 - 3
    fails = rng.random(60_000) < special.expit(logits + is_held_out)
    network = Perceptron.from_json(fit_risk(features, fails, is_held_out, seed=0).to_json())
    assert np.abs(special.expit(network(features)[0]) - special.expit(logits + 1)).mean() < 0.015


def test_dice_regression_recovers_parameters():
    rng = np.random.default_rng(0)
    signs = rng.normal(-2.5, 0.4, (400, 2, 4))
    is_held_out = np.arange(400) < 200
    log_errors = signs @ (0.5, 0.3, -0.2, 0) + (0, 0.2) + 0.4 * is_held_out[:, None] + rng.normal(0, 0.15, (400, 2))
    dice = 1 - np.exp(log_errors)
    dice[::5, 1] = np.nan
    fitted = fit_dice(signs, dice, is_held_out)
    np.testing.assert_allclose(fitted.slopes, (0.5, 0.3, -0.2, 0), atol=0.04)
    np.testing.assert_allclose(np.add(fitted.offsets, -2.5 * sum(fitted.slopes)), (-1.1, -0.9), atol=0.04)
    np.testing.assert_allclose(fitted.margin, stats.norm.ppf(0.9) * 0.15, atol=0.02)


def test_dice_interval_has_minimum_width_for_similar_cases():
    rng = np.random.default_rng(0)
    signs = rng.normal(-2.5, 0.3, (45, 1, 4))
    fitted = fit_dice(signs, 1 - np.exp(signs[..., 0] + rng.normal(0, 0.05, (45, 1))), np.arange(45) < 5)
    assert 0.75 < 2 * stats.norm.cdf(fitted.margin, scale=0.25) - 1 < 0.9


def test_dice_regression_is_robust_to_outliers():
    signs = np.random.default_rng(0).normal(-2, 0.3, (30, 1, 4))
    dice = 1 - np.exp(signs[..., 0])
    dice[:3] = 0.1
    fitted = fit_dice(signs, dice, np.ones(30, bool))
    np.testing.assert_allclose(1 - np.exp(signs[3:] @ fitted.slopes + fitted.offsets), dice[3:], atol=0.01)


def test_mean_of_perceptrons_equals_mean_of_outputs():
    rng = np.random.default_rng(0)
    networks = [Perceptron.from_layers(rng.normal(size=(5, 4)), rng.normal(size=(2, 6))) for _ in range(3)]
    features, combined = rng.normal(size=(3, 9)), Perceptron.from_json(Perceptron.from_mean(networks).to_json())
    np.testing.assert_allclose(combined(features), np.mean([each(features) for each in networks], 0), atol=1e-3)
