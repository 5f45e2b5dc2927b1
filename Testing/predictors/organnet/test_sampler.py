from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from bayesqa.core.methods import METHODS
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.noise import NoiseSource
from bayesqa.predictors.organnet.network.organnet import OrganNet
from bayesqa.predictors.organnet.sampler import MonteCarloSample, MonteCarloSampler, plan_samples
from reference_network import Textbook

FLOAT32 = DeviceConfig(torch.device("cpu"), torch.float32)
IMAGE = np.random.default_rng(0).uniform(0, 2, (4, 16, 16)).astype(np.float32)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


def create_sampler(method_name, classes=3, **options):
    torch.manual_seed(0)
    method = METHODS[method_name]
    members = [OrganNet(classes, method.flipout, method.dropout) for _ in range(method.members)]
    return MonteCarloSampler(members, method, FLOAT32, **options)


def compute_maps(sampler, image, samples):
    return sampler.compute_sums(image, samples).compute_maps()


@pytest.mark.parametrize(("device", "batch"), [("float32", 1), ("cpu", 1), pytest.param("cuda", 4, marks=needs_gpu)])
@torch.no_grad()
def test_optimized_sampler_matches_reference_path(prostate_model, device, batch):
    from bayesqa.demo.phantom import draw_phantom
    from bayesqa.predictors.organnet.loaded_model import LoadedModel
    from bayesqa.predictors.organnet.predictor import SamplingOptions, run_inference

    loaded_model = LoadedModel.from_model(prostate_model, device.replace("float32", "cpu"))
    device_config = FLOAT32 if device == "float32" else loaded_model.device_config
    image = run_inference(draw_phantom()[0], loaded_model, SamplingOptions(1)).posteriors[0].image
    network, samples = loaded_model.networks.get_members(0)[0], plan_samples(4, 0, paired=True, mirror=False)
    sampler = MonteCarloSampler([network], prostate_model.method, device_config, batch_size=batch)
    probabilities, information = compute_maps(sampler, image, samples)

    plain, each = Textbook(2).to(device_config.device), []
    plain.load_state_dict(network.state_dict())
    for sample in samples:
        plain.fix_draw(NoiseSource([sample.seed], device_config.device, [sample.sign]))
        each.append(plain(FLOAT32.to_network_input(image[None]).to(device_config.device))[0].softmax(0).cpu().numpy())
    expected = np.mean(each, 0)
    expected_information = stats.entropy(expected, base=2) - stats.entropy(each, base=2, axis=1).mean(0)
    largest, average = (1e-3, 1e-5) if device_config.dtype == torch.float32 else (0.08, 1e-3)
    for ours, theirs in ((probabilities, expected), (information, expected_information)):
        assert np.abs(ours - theirs).max() < largest
        assert np.abs(ours - theirs).mean() < average


@pytest.mark.parametrize("method", ["bayes", "bayes-head", "dropout"])
def test_batched_samples_match_sequential_samples(method):
    samples = plan_samples(5, 1, paired=True, mirror=False)
    single, batched = (compute_maps(create_sampler(method, batch_size=batch), IMAGE, samples) for batch in (1, 3))
    for ours, theirs in zip(single, batched, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert single[1].max() > 1e-3


def test_mirrored_sample_swaps_lateral_classes():
    sampler = create_sampler("bayes", mirrored_classes=(0, 2, 1))
    mirrored, _ = compute_maps(sampler, IMAGE, [MonteCarloSample(3, mirrored=True)])
    direct, _ = compute_maps(sampler, IMAGE[..., ::-1].copy(), [MonteCarloSample(3)])
    np.testing.assert_allclose(mirrored, direct[[0, 2, 1], ..., ::-1], atol=1e-5)


def test_member_disagreement_gives_mutual_information():
    both = replace(create_sampler("bayes"), members=[OrganNet(3, "middle") for _ in range(2)])
    samples = plan_samples(2, 0, paired=False, mirror=False, members=2)
    each = [
        compute_maps(replace(both, members=[both.members[d.member]]), IMAGE, [MonteCarloSample(d.seed)])[0]
        for d in samples
    ]
    probabilities, information = compute_maps(both, IMAGE, samples)
    np.testing.assert_allclose(probabilities, np.mean(each, 0), atol=1e-5)
    expected = stats.entropy(np.mean(each, 0), base=3) - stats.entropy(each, base=3, axis=1).mean(0)
    np.testing.assert_allclose(information, expected, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 7, 32])
def test_planned_samples_are_distinct(count):
    assert len(set(plan_samples(count, 0, paired=True, mirror=True))) == count


@torch.no_grad()
def test_dirichlet_mutual_information_matches_sampling():
    sampler = create_sampler("functional-vi")
    probabilities, information = compute_maps(sampler, IMAGE, [])
    alpha = 1 + sampler.members[0](FLOAT32.to_network_input(IMAGE[None]))[0, :, 2, 8, 8].exp().numpy()
    drawn = np.random.default_rng(0).dirichlet(alpha, 50_000)
    np.testing.assert_allclose(probabilities[:, 2, 8, 8], drawn.mean(0), atol=0.01)
    expected = stats.entropy(drawn.mean(0), base=3) - stats.entropy(drawn, base=3, axis=1).mean()
    assert information[2, 8, 8] == pytest.approx(expected, abs=0.01)
