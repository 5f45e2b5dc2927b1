import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_auc_score

from bayesqa.metrics.calibration import Reliability
from bayesqa.metrics.curves import Histogram
from bayesqa.metrics.overlap import MaskPair, compute_added_path_length


def generate_scored_voxels(seed):
    rng = np.random.default_rng(seed)
    values = rng.beta(0.5, 1.5, 3000).round(3)
    return values, rng.random(3000) < 0.05 + 0.5 * values


@given(st.integers(0, 1000))
def test_auc_matches_scikit_learn(seed):
    values, failed = generate_scored_voxels(seed)
    histogram = Histogram.from_values(values.astype(np.float32), failed, "band")
    precision, recall, _ = precision_recall_curve(failed, values)
    assert histogram.roc_auc == pytest.approx(roc_auc_score(failed, values))
    assert histogram.prc_auc == pytest.approx(average_precision_score(failed, values))
    assert histogram.prc_trapezoid == pytest.approx(auc(recall, precision))
    assert histogram.chance == failed.mean()
    assert histogram.mean == pytest.approx(values.mean(), abs=1e-4)
    # A voxel is on its wanted side for the share u, or 1 - u, of all thresholds.
    assert histogram.avu_auc == pytest.approx(np.where(failed, values, 1 - values).mean(), abs=1e-4)


@given(st.integers(0, 100))
def test_threshold_counts_match_voxel_counts(percent):
    values, failed = generate_scored_voxels(0)
    uncertain = values > percent / 100
    counts = Histogram.from_values(values.astype(np.float32), failed, "band").get_counts(percent / 100)
    assert counts.inaccurate_uncertain == np.sum(failed & uncertain)
    assert counts.accurate_certain == np.sum(~failed & ~uncertain)
    assert counts.p_u_given_i == uncertain[failed].mean()
    assert counts.p_u_given_a == uncertain[~failed].mean()
    assert counts.avu == np.mean(failed == uncertain)


def test_auc_is_nan_without_failures():
    histogram = Histogram.from_values(np.linspace(0, 1, 9), np.zeros(9, bool), "band")
    assert np.isnan([histogram.roc_auc, histogram.prc_auc]).all()
    assert histogram.chance == 0


def test_reliability_matches_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = rng.random(5000)
    right = rng.random(5000) < probabilities**2
    accuracy, confidence = calibration_curve(right, probabilities, n_bins=10)
    reliability = Reliability.from_probabilities(probabilities, right)
    assert reliability.accuracy == pytest.approx(accuracy)
    assert reliability.confidence == pytest.approx(confidence)
    assert reliability.ece == pytest.approx(
        np.histogram(probabilities, 10, (0, 1))[0] @ abs(accuracy - confidence) / 5000
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(3))
def test_overlap_and_distances_match_monai(seed):
    import torch
    from monai import metrics

    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 12, 40, 40)), (0, 1.5, 4, 4))
    pair = MaskPair(fields[0] > 0.02, fields[0] + 0.6 * fields[1] > 0.02, (2.5, 0.9, 0.7))
    masks = [torch.from_numpy(mask[None, None]) for mask in (pair.prediction, pair.reference)]
    common = {"include_background": True, "spacing": pair.spacing_zyx}
    expected = {
        "dice": metrics.compute_dice(*masks),
        "surface_dice": metrics.compute_surface_dice(*masks, [1.5], **common),
        "hd95_mm": metrics.compute_hausdorff_distance(*masks, percentile=95, **common),
        "mean_surface_distance_mm": metrics.compute_average_surface_distance(*masks, symmetric=True, **common),
    }
    scores = pair.compute_scores(1.5)
    assert {name: scores[name] for name in expected} == pytest.approx({k: float(v) for k, v in expected.items()}, 1e-5)


def test_added_path_length_matches_missing_outline():
    reference = np.zeros((4, 30, 30), bool)
    reference[1:3, 5:15, 5:15] = True
    one_slice, wider = reference.copy(), reference.copy()
    one_slice[2], wider[1:3, 5:15, 15:17] = False, True
    steps = (1.0, 0.5, 0.5)
    assert compute_added_path_length(reference, reference, steps) == 0
    assert compute_added_path_length(one_slice, reference, steps, tolerance_mm=2) == 36 * 0.5
    assert compute_added_path_length(wider, reference, steps) == 2 * 8 * 0.5
    assert compute_added_path_length(wider, reference, steps, tolerance_mm=1) == 0
