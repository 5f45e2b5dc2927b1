"""A Bayes+AvU training step beside the textbook's, on the prostate model's patch."""

import tempfile

import numpy as np
import torch
from torch.nn import functional

import bayesqa
from bayesqa.demo.phantom import draw_phantom
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.organnet import OrganNet
from bayesqa.training.avu import THRESHOLDS
from bayesqa.training.loop import take_step
from bayesqa.training.objectives import AVU_START, SegmentationObjective
from bayesqa.training.optimizer import MuonOptimizer
from bayesqa.training.options import TrainingOptions
from bayesqa.training.preparation import prepare_case
from benchmarks.timing import measure_seconds, print_row, print_table_header
from reference_network import Textbook, compute_reference_avu


def measure_reference_step(patch):
    network = Textbook(2, all_3d=True).to(patch.image.device)
    optimizer, labels = torch.optim.Adam(network.parameters()), patch.target.argmax(0)

    def step():
        mean = torch.stack([network(patch.image[None, None])[0].softmax(0) for _ in range(5)]).mean(0)
        loss = functional.nll_loss(mean.log()[None], labels[None]) + compute_reference_avu(
            mean, mean.argmax(0) != labels, THRESHOLDS
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return measure_seconds(step)


def run_benchmark(device):
    device_config, card, rng = (
        DeviceConfig.from_name(device),
        bayesqa.load_model("prostate-mr").card,
        np.random.default_rng(0),
    )
    scan, gland = draw_phantom()
    with tempfile.TemporaryFile() as cache:
        (region,), (example,) = card.plan.regions, prepare_case(scan, [gland], card.plan, cache).regions

        def ours(options, fraction):
            objective = SegmentationObjective(
                OrganNet(2, "middle").to(device_config.device), card, region, [example], options, device_config
            )
            optimizer = MuonOptimizer(objective)
            return measure_seconds(lambda: take_step(objective, optimizer, rng, fraction, 1e-3), 9), objective.patches

        before, patches = ours(TrainingOptions(), AVU_START / 2)
        loading = measure_seconds(lambda: patches.sample_for_segmentation(example, rng), 21)
        baseline = measure_reference_step(patches.sample_centered(example))
        size = " x ".join(map(str, region.patch))
        print_table_header(f"A training step on {size}", "Step", "Seconds", "Times faster", "Share for data loading")
        print_row("Textbook: 5 whole passes with AvU, no data loading", baseline, 1.0, "")
        for name, elapsed in {
            "Ours with AvU, the default 2 draws": ours(TrainingOptions(), 1)[0],
            "Ours with AvU, 5 draws": ours(TrainingOptions(avu_draws=5), 1)[0],
            "Ours before AvU starts, 1 draw": before,
        }.items():
            print_row(name, elapsed, baseline / elapsed, loading / elapsed)
