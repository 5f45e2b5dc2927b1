"""Cards and predictions made from masks, with no network, so that the right answers are known."""

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import compute_bounding_box
from bayesqa.core.model_card import Task
from bayesqa.core.prediction import Prediction, StructurePrediction
from bayesqa.terminology.structures import create_structure


def create_prediction(masks, grid, sigma_mm=1.0):
    """`masks` maps structure names to masks on the axial `grid`. Their probabilities are those masks, blurred."""
    structures = []
    for label, (name, mask) in enumerate(masks.items(), 1):
        box = compute_bounding_box(mask, np.ceil(np.divide(10, grid.spacing_zyx)))
        probability = ndimage.gaussian_filter(mask[box].astype(np.float32), np.divide(sigma_mm, grid.spacing_zyx))
        entropy = 4 * probability * (1 - probability)
        maps = (mask[box], probability, entropy, entropy / 50, entropy / 4)
        structures.append(StructurePrediction(create_structure(name, label), grid.crop_to_box(box), *maps))
    return Prediction(tuple(structures), grid.crop_to_box(grid.get_overlap_slices(*(each.grid for each in structures))))


def create_task(prediction, modality="CT", **fields):
    structures = tuple(each.structure for each in prediction.structures)
    return Task(name="drawn", method="bayes", modality=modality, structures=structures, tolerance_mm=2.4, **fields)
