"""The sampling error of the default beside that of 32 independent samples, and the Dice between two samples."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

import bayesqa
from bayesqa.datasets.dataset import read_dataset
from bayesqa.evaluation.outline_scores import score_outlines
from bayesqa.metrics.comparison import compare_result
from bayesqa.metrics.outline import OutlineCounts
from bayesqa.metrics.overlap import compute_dice
from bayesqa.predictors.organnet.assembly import split_posterior
from bayesqa.predictors.organnet.loaded_model import LoadedModel
from bayesqa.predictors.organnet.posterior import compute_entropy, compute_label_map
from bayesqa.predictors.organnet.predictor import SamplingOptions, run_inference
from bayesqa.predictors.organnet.sampler import MonteCarloSampler, plan_samples
from bayesqa.qa.assessment import assess_prediction
from benchmarks.timing import print_row, print_table_header

CASES = (("prostate-mr", "prostate-mr", 0, 5), ("head-neck-ct", "head-neck-oars", 3, 1))
"""The model, the data set, the region index and the number of validation scans."""
LONG_RUN = "256 independent, half mirrored"
_MIN_ENTROPY = 0.05


def score_posterior(scan, reference, card, prediction, region_index, posterior):
    """Mean Dice and outline counts of one region's structures."""
    structures, indices = list(prediction.structures), card.plan.regions[region_index].structure_indices
    for index, structure in zip(indices, split_posterior(posterior, card, region_index), strict=True):
        structures[index] = structure
    result = assess_prediction(scan, card, replace(prediction, structures=tuple(structures)))
    reference = [contour if index in indices else None for index, contour in enumerate(reference)]
    dice = np.mean([pair.dice for pair in compare_result(result, reference).pairs if pair])
    return dice, OutlineCounts(*score_outlines(result, reference)["outline_counts"])


def measure_convergence(scan, reference, model, region_index, device):
    """For each way of sampling: the entropy error, Dice and outline counts. Also the Dice between two samples."""
    card, loaded_model = model.card, LoadedModel.from_model(model, device)
    inference = run_inference(scan, loaded_model, SamplingOptions())
    default = inference.posteriors[region_index]
    mirrored_classes = card.plan.get_mirrored_classes(card.plan.regions[region_index])
    members = loaded_model.networks.get_members(region_index)
    sampler = MonteCarloSampler(members, model.method, loaded_model.device_config, mirrored_classes)

    def sample_posterior(count, seed, mirror=True):
        samples = plan_samples(count, seed, paired=False, mirror=mirror, members=card.members)
        probabilities, mutual_information = sampler.compute_sums(default.image, samples).compute_maps()
        return replace(default, probabilities=probabilities, mutual_information=mutual_information)

    posteriors = {
        LONG_RUN: sample_posterior(256, 1),
        "32 independent, half mirrored": sample_posterior(32, 2),
        "32 plain: independent, none mirrored": sample_posterior(32, 3, mirror=False),
        "The default": default,
    }
    expected, scores = compute_entropy(posteriors[LONG_RUN].probabilities), {}
    for name, posterior in posteriors.items():
        error = np.abs(compute_entropy(posterior.probabilities) - expected)[expected > _MIN_ENTROPY].mean()
        scores[name] = error, *score_posterior(scan, reference, card, inference.prediction, region_index, posterior)
    return scores, compute_dice(*(compute_label_map(sample_posterior(1, seed).probabilities) > 0 for seed in (4, 5)))


def run_benchmark(data, device):
    for model_name, dataset_name, region_index, case_count in CASES:
        model = bayesqa.load_model(model_name)
        dataset = read_dataset(data / dataset_name).map_to_structures(model.card.structures)
        rows, sample_dice = defaultdict(list), []
        for case in dataset.get_split("val")[:case_count]:
            scores, dice = measure_convergence(*dataset.load_case(case), model, region_index, device)
            sample_dice.append(dice)
            for name, row in scores.items():
                rows[name].append(row)
        title = f"Convergence of {model_name}, region {region_index + 1}, on {case_count} validation scans"
        print_table_header(title, "Samples", "Entropy error", "Dice", "Recall", "Coverage")
        for name, (errors, dice, counts) in ((name, zip(*each, strict=True)) for name, each in rows.items()):
            total = sum(counts, OutlineCounts())
            print_row(name, float(np.mean(errors)), float(np.mean(dice)), total.recall, total.coverage)
        print(f"\nDice between two samples of one member: {np.mean(sample_dice):.4f}")
