import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch import distributions
from torch.nn import functional

from bayesqa.training import losses
from bayesqa.training.avu import THRESHOLDS, compute_avu_loss, compute_patch_avu_loss
from reference_network import compute_reference_avu


def create_example(classes, seed=0, scale=2):
    generator = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(1, classes, 3, 4, 5, generator=generator)
    labels = torch.randint(classes, (1, 3, 4, 5), generator=generator)
    return logits, labels, functional.one_hot(labels, classes).movedim(-1, 1).float(), torch.ones(classes)


@given(st.integers(2, 5), st.integers(0, 99))
def test_cross_entropy_matches_weighted_binary_form(classes, seed):
    logits, _, target, _ = create_example(classes, seed, scale=1)
    weights = torch.linspace(0.5, 2, classes)
    expected = functional.binary_cross_entropy(logits.softmax(1), target, weights[:, None, None, None])
    assert losses.compute_cross_entropy(logits, target, weights).mean() == pytest.approx(float(expected), rel=1e-3)


def test_binary_losses_match_standard_forms():
    from monai.losses import FocalLoss

    logits, labels, target, weights = create_example(2)
    plain = functional.cross_entropy(logits, labels)
    focal = FocalLoss(gamma=losses.FOCAL_GAMMA)(logits[:, 1:] - logits[:, :1], target[:, 1:])
    entropy = distributions.Categorical(logits=logits.movedim(1, -1)).entropy().mean()
    for name, expected in {
        "cross-entropy": plain,
        "focal": focal,
        "label-smoothing": functional.cross_entropy(logits, labels, label_smoothing=losses.LABEL_SMOOTHING),
        "confidence-penalty": plain - losses.CONFIDENCE_PENALTY * entropy,
    }.items():
        torch.testing.assert_close(losses.VOXEL_LOSSES[name](logits, target, weights).mean(), expected, msg=name)


def test_margin_loss_penalizes_excess_logit_distance():
    logits = torch.tensor([[0.0, 0.0], [9.0, 14.0]]).view(1, 2, 1, 1, 2)
    arguments = logits, torch.full_like(logits, 0.5), torch.ones(2)
    charge = (losses.compute_margin_loss(*arguments) - losses.compute_cross_entropy(*arguments)).flatten()
    assert charge.tolist() == pytest.approx([0, losses.MARGIN_WEIGHT * 4 / 2], abs=1e-5)


def test_spatial_smoothing_matches_filtered_labels():
    logits, _, target, weights = create_example(2)
    kernel = np.exp(-np.square(np.indices((3, 3, 3)) - 1).sum(0) / (2 * losses.SPATIAL_SIGMA**2))
    kernel[1, 1, 1] = 0
    neighbors = ndimage.convolve(target.numpy(), kernel[None, None] / kernel.sum(), mode="nearest")
    expected = functional.cross_entropy(logits, (target + torch.from_numpy(neighbors)) / 2)
    torch.testing.assert_close(losses.compute_spatial_smoothing_loss(logits, target, weights).mean(), expected)


def test_dirichlet_loss_matches_sampling_and_torch_kl():
    alpha = torch.tensor([5.0, 2.0, 1.5])
    flat = distributions.Dirichlet(torch.ones(3))

    def loss(target):
        return float(
            losses.compute_dirichlet_loss(
                alpha.log().view(1, 3, 1, 1, 1), torch.tensor(target).view(1, 3, 1, 1, 1), None
            )
        )

    def penalty(concentration):
        return losses.DIRICHLET_KL_WEIGHT * float(
            distributions.kl_divergence(distributions.Dirichlet(concentration), flat)
        )

    expected = -np.log(np.random.default_rng(0).dirichlet(alpha, 200_000)[:, 0]).mean()
    assert loss([1.0, 0, 0]) == pytest.approx(expected + penalty(torch.tensor([1, 2.0, 1.5])), abs=0.005)
    assert loss([0.0, 0, 0]) == pytest.approx(penalty(alpha), abs=1e-5)


def test_soft_dice_matches_monai():
    from monai.losses import DiceLoss

    logits, _, target, _ = create_example(3)
    oracle = DiceLoss(include_background=False, softmax=True, squared_pred=True, smooth_nr=1, smooth_dr=1)
    torch.testing.assert_close(1 - losses.compute_soft_dice(logits.softmax(1), target), oracle(logits, target))


def test_unlabeled_structure_merges_with_background():
    logits, *_ = create_example(4)
    merged, kept = losses.merge_unknown(logits, (True, False, True), (0, 0, 0, 0))
    p = logits.softmax(1)
    assert kept == [0, 1, 3]
    torch.testing.assert_close(merged.softmax(1), torch.stack([p[:, 0] + p[:, 2], p[:, 1], p[:, 3]], 1))


def test_an_unknown_nested_structure_counts_with_its_container():
    logits, *_ = create_example(4)
    merged, _ = losses.merge_unknown(logits, (True, False, True), (0, 0, 1, 0))
    p = logits.softmax(1)
    torch.testing.assert_close(merged.softmax(1), torch.stack([p[:, 0], p[:, 1] + p[:, 2], p[:, 3]], 1))


@given(st.integers(2, 4), st.integers(0, 99))
def test_avu_loss_and_gradient_match_reference(classes, seed):
    logits, labels, *_ = create_example(classes, seed, scale=4)
    probabilities = logits[0].flatten(1).softmax(0).requires_grad_()
    inaccurate = labels.flatten() == 0
    ours, theirs = (
        compute_avu_loss(probabilities, inaccurate),
        compute_reference_avu(probabilities, inaccurate, THRESHOLDS),
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, probabilities) for loss in (ours, theirs)), atol=1e-4, rtol=1e-3
    )


def test_avu_rewards_uncertainty_on_errors():
    probabilities = torch.tensor([[0.999, 0.6], [0.001, 0.4]])
    assert compute_avu_loss(probabilities, torch.tensor([False, True])) == pytest.approx(0, abs=1e-6)
    assert compute_avu_loss(probabilities, torch.tensor([False, False])) > math.log(1.3)


@pytest.mark.parametrize(("thickness", "is_failure"), [(2, False), (3, True)])
def test_avu_ignores_errors_within_tolerance(thickness, is_failure):
    truth, organ = torch.zeros(1, 30, 30), torch.full((1, 30, 30), 1e-5)
    truth[:, 5:15, 5:15], organ[:, 5:15, 5:15] = 1, 1 - 1e-5
    organ[:, 15 : 15 + thickness, 5:15] = 0.6
    loss = compute_patch_avu_loss(
        torch.stack([1 - organ, organ]), torch.stack([1 - truth, truth]), truth > -1, 0.5, 1.5
    )
    assert (loss < 1e-4) == is_failure
