import pytest
import torch
from torch import distributions
from torch.nn import functional

from bayesqa.predictors.organnet.network import convolution
from bayesqa.predictors.organnet.network.layers import FlipOutConv
from bayesqa.predictors.organnet.network.noise import NoiseSource
from bayesqa.predictors.organnet.network.normalization import NormReLU
from bayesqa.predictors.organnet.network.organnet import OrganNet
from reference_network import Textbook

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_parameter_count_matches_paper():
    assert round(sum(parameter.numel() for parameter in OrganNet(2, "middle").parameters()), -3) == 880_000


@pytest.mark.parametrize("slices", [2, 4, 6])
def test_outputs_and_gradients_match_reference_network(slices):
    ours, plain = OrganNet(3, "middle"), Textbook(3)
    plain.load_state_dict(ours.state_dict())
    plain.fix_draw(NoiseSource([7], CPU))
    x, direction = torch.randn(1, 1, slices, 20, 12), torch.randn(1, 3, slices, 20, 12)
    outputs = ours(x, NoiseSource([7], CPU)), plain(x)
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)
    for output in outputs:
        (output * direction).mean().backward()
    expected = dict(plain.named_parameters())
    for name, parameter in ours.named_parameters():
        assert (parameter.grad - expected[name].grad).norm() <= 0.02 * expected[name].grad.norm() + 1e-6, name


@pytest.mark.parametrize("shape", [(8, 2, 4, 4), (12, 3, 5, 7), (32, 1, 1, 2)])
def test_norm_relu_matches_group_norm(shape):
    layer = NormReLU(shape[0])
    for parameter in layer.parameters():
        parameter.data.normal_()
    x = (torch.randn(1, *shape) * 3 + 5).requires_grad_()
    inputs, direction = (x, layer.weight, layer.bias), torch.randn(1, *shape)
    ours, theirs = layer(x), functional.group_norm(x, shape[0] // 4, layer.weight, layer.bias).relu()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y, inputs, direction) for y in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
    with torch.no_grad():
        torch.testing.assert_close(layer(torch.cat([x, 2 * x - 1])), torch.cat([theirs] * 2), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kernel", [(1, 3, 3), (3, 3, 3)])
def test_paired_voxel_convolution_matches_conv3d(kernel, monkeypatch):
    monkeypatch.setattr(convolution, "_HAS_WIDE_VECTORS", True)
    x, weight, bias = torch.randn(1, 8, 4, 6, 8), torch.randn(8, 8, *kernel), torch.randn(8)
    padding = tuple(size // 2 for size in kernel)
    expected = functional.conv3d(x, weight, bias, padding=padding)
    torch.testing.assert_close(
        convolution.convolve_3d(x, weight, bias, padding=padding), expected, atol=1e-4, rtol=1e-4
    )


def test_kl_divergence_matches_gaussian_closed_form():
    layer = FlipOutConv(4, 4, (3, 3, 3))
    expected = distributions.kl_divergence(distributions.Normal(layer.weight, layer.sigma), distributions.Normal(0, 1))
    torch.testing.assert_close(layer.compute_kl_divergence(), expected.sum())


@torch.no_grad()
def test_flipout_samples_posterior_without_correlation():
    layer = FlipOutConv(4, 2, (1, 1, 1))
    x = torch.randn(1, 4, 1, 1, 1).expand(2, -1, -1, -1, -1)
    outputs = torch.stack([layer(x, NoiseSource([seed], CPU)).flatten(1) for seed in range(1500)])
    mean, variance = layer(x)[0].flatten(), layer.sigma.flatten(1).square() @ x[0].flatten().square()
    standardised = (outputs - mean) / variance.sqrt()
    assert standardised.mean(0).abs().max() < 0.1
    assert (standardised.std(0) - 1).abs().max() < 0.1
    assert (standardised[:, 0] * standardised[:, 1]).mean(0).abs().max() < 0.1
