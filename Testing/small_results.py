"""A small synthetic result, made with no network, for the tests of what is written."""

from dataclasses import fields, replace
from functools import partial

import numpy as np
import SimpleITK as sitk

from bayesqa.core.check_result import CheckResult
from bayesqa.core.geometry import Grid
from bayesqa.core.model_card import Task
from bayesqa.core.prediction import Prediction, StructurePrediction
from bayesqa.core.result import Finding, Result, StructureScore
from bayesqa.imaging.read_scan import get_scan_name
from bayesqa.output.batch_item import BatchItem, read_inputs
from bayesqa.output.naming import assign_directories
from bayesqa.terminology.structures import create_structure
from bayesqa.workflows.batch import Batch
from bayesqa.workflows.result_writer import SaveOptions

GRID = Grid((30, 28, 10), (1.0, 1.0, 2.0), (20.0, 9.0, -4.0), (-1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0, 0.0, 1.0))
CARD = Task(
    name="boxes",
    method="bayes-avu",
    modality="MR",
    structures=(create_structure("prostate", 3), create_structure("bladder", 7)),
    tolerance_mm=1.5,
    description="For tests.",
    weights_sha256="ab" * 32,
)


def write_scan(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(GRID.create_image(np.random.default_rng(seed).integers(0, 900, GRID.shape).astype(np.int16)), path)
    return path


def create_small_result(scan, card=CARD):
    """Two boxes, of 10 x 10 x 4 and 4 x 4 x 2 voxels, with a finding at the first. The scores follow from the scan."""
    grid = scan.grid.reorient_to_lps().crop_to_box((slice(1, 9), slice(2, 24), slice(3, 27)))
    classes, ranks = np.zeros((2, *grid.shape), np.uint8)
    classes[2:6, 4:14, 4:14], classes[3:5, 16:20, 16:20], ranks[3, 3:6, 5:9] = 1, 2, 1
    entropy = np.random.default_rng(0).random(grid.shape, np.float32)
    dice = round(0.5 + float(scan.voxels.flat[0]) / 2000, 3)
    scores = [
        StructureScore(s.name, s.label, volume, value, (value - 0.1, value), value < 0.8, order)
        for order, (s, volume, value) in enumerate(zip(card.structures, (0.8, 0.064), (dice, 0.99), strict=True), 1)
    ]
    finding = Finding(1, card.structures[0].name, 0.024, tuple(grid.index_to_physical((3, 4, 6)).tolist()), 4, 0.4)
    predicted = [
        StructurePrediction(
            s, grid, classes == i, np.where(classes == i, np.float32(0.8), np.float32(0.1)), *[entropy] * 3
        )
        for i, s in enumerate(card.structures, 1)
    ]
    maps = entropy, entropy / 4, entropy / 2, ranks, ranks * 3
    return Result(
        *(scan, card, grid, classes, *maps, tuple(scores), (finding,)),
        run={"seed": 0, "device": "CPU", "samples": 2},
        prediction=Prediction(tuple(predicted), grid),
        segments=tuple(each.contour for each in predicted),
    )


def convert_to_check_result(result, **changes):
    return CheckResult(**{field.name: getattr(result, field.name) for field in fields(Result)} | changes)


def run_small_batch(paths, cohort, seed=0, overwrite=False):
    jobs = [BatchItem(get_scan_name(path), {"scan": path}, partial(read_inputs, path, CARD)) for path in paths]

    def compute(inputs, progress):
        return replace(create_small_result(inputs.scan), run={"seed": seed})

    items = [(cohort / name, job) for name, job in assign_directories(jobs, cohort, overwrite=overwrite).items()]
    return list(Batch(CARD, compute, {"seed": seed}, SaveOptions(overwrite=overwrite)).process_items(items))
