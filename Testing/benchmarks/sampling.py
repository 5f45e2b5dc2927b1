"""The sampler beside the textbook baseline and its peers: 32 samples of one 200 x 200 x 28 crop."""

import importlib.util
from dataclasses import replace

import numpy as np
import torch

from bayesqa.core.allocator import configure_allocator
from bayesqa.core.methods import METHODS
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.organnet import OrganNet
from bayesqa.predictors.organnet.sampler import MonteCarloSampler, plan_samples
from benchmarks.timing import measure_seconds, print_row, print_table_header
from reference_network import Textbook

DRAWS = 32
CROP = np.random.default_rng(0).uniform(0, 2, (28, 200, 200)).astype(np.float32)


@torch.inference_mode()
def run_full_passes(network, device):
    """Seconds for 32 float32 passes and their mean."""
    network, x = network.to(device), torch.from_numpy(CROP)[None, None]
    network(x.to(device))
    return measure_seconds(lambda: sum(network(x.to(device)).softmax(1) for _ in range(DRAWS)).cpu(), 1, warm=False)


def create_peers():
    if importlib.util.find_spec("bayesian_torch"):
        from bayesian_torch.layers import Conv3dFlipout

        def flipout(*arguments, **options):
            layer = Conv3dFlipout(*arguments, **options)
            layer.dnn_to_bnn_flag = True  # Makes it return its output alone, and skip the KL term.
            return layer

        yield "The same network on bayesian-torch's FlipOut", Textbook(2, flipout=flipout)
    if importlib.util.find_spec("monai"):
        from monai.networks.nets import SegResNet

        # Its three halvings need a multiple of 8 slices.
        padding = torch.nn.ConstantPad3d((0, 0, 0, 0, 2, 2), 0)
        yield "MONAI SegResNet, MC dropout, 32 slices", torch.nn.Sequential(padding, SegResNet(dropout_prob=0.1))


def run_benchmark(device, with_peers=True):
    """Returns the baseline's seconds."""
    device_config = DeviceConfig.from_name(device)
    configure_allocator()  # For the baseline too, which page faults would otherwise slow down.
    print_table_header("The sampler: 32 samples of 200 x 200 x 28", "Code", "Seconds", "Times faster than the textbook")
    baseline = run_full_passes(Textbook(2, all_3d=True), device_config.device)
    print_row("Textbook: all 3D, float32, 32 whole passes", baseline, 1.0)
    for name, network in create_peers() if with_peers else ():
        print_row(name, elapsed := run_full_passes(network, device_config.device), baseline / elapsed)
    network, samples = (
        OrganNet(2, "middle").to(device_config.device),
        plan_samples(DRAWS, 0, paired=False, mirror=False),
    )
    for precision in dict.fromkeys([replace(device_config, dtype=torch.float32), device_config]):
        sampler = MonteCarloSampler(
            [network], METHODS["bayes"], precision, batch_size=DRAWS if device_config.device.type == "cuda" else 1
        )
        elapsed = measure_seconds(lambda each=sampler: each.compute_sums(CROP, samples).compute_maps())
        print_row(f"Ours: {precision}", elapsed, baseline / elapsed)
    return baseline
