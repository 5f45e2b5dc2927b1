"""Synthetic predictions, in the file layouts of nnU-Net and other software."""

import json

import nibabel
import numpy as np
import SimpleITK as sitk
from scipy import special

from bayesqa.core.geometry import Grid, resample_array
from shapes import create_ct

# Equal sizes, so that the array's shape says nothing about its axis order.
GRID = Grid((24, 24, 24), (3.0, 2.5, 2.0), (-34.0, -30.0, -22.0))
LABELS = {"background": 0, "bladder": 1, "prostate": 2}
CENTERS = ((12, -10, 5), (-12, 9, -4))


def create_logits(seed=0, radius_mm=12.0, shift_mm=1.5):
    """(2, z, y, x): two balls, each displaced at random."""
    points = GRID.index_to_physical(np.moveaxis(np.indices(GRID.shape), 0, -1))
    centers = CENTERS + np.random.default_rng(seed).normal(0, shift_mm, (2, 3))
    return np.array([radius_mm - np.linalg.norm(points - center, axis=-1) for center in centers], np.float32)


def create_probabilities(seed=0, **options):
    """(3, z, y, x) on GRID, background first."""
    logits = create_logits(seed, **options)
    return special.softmax(np.concatenate([np.zeros_like(logits[:1]), logits]), axis=0)


def write_image(path, array, grid=GRID):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(grid.create_image(array), path)
    return path


def write_scan(path, grid=GRID):
    return write_image(path, resample_array(create_ct(GRID).voxels, GRID, grid), grid)


def write_nnunet_output(directory, probabilities, case="case", reader="SimpleITKIO", grid=GRID, description=None):
    """As nnUNetv2_predict --save_probabilities does for a scan on `grid`. nibabel reorients the array."""
    description = description or {"labels": LABELS}
    stored = np.array([resample_array(channel, GRID, grid) for channel in probabilities])
    labels = stored.argmax(0).astype(np.uint8)
    if "regions_class_order" in description:
        labels[:] = 0
        for channel, label in zip(stored, description["regions_class_order"], strict=True):
            labels[channel > 0.5] = label
    label_path = write_image(directory / f"{case}.nii.gz", labels, grid)
    if "Reorient" in reader:
        image = nibabel.Nifti1Image(stored.T, nibabel.load(label_path).affine)
        stored = np.asarray(nibabel.as_closest_canonical(image).dataobj).T
    np.savez_compressed(directory / f"{case}.npz", probabilities=np.ascontiguousarray(stored))
    (directory / f"{case}.pkl").write_bytes(b"not a pickle")
    (directory / "dataset.json").write_text(json.dumps({"channel_names": {"0": "CT"}} | description))
    plans = {"dataset_name": "Dataset001_Synthetic", "image_reader_writer": reader, "transpose_forward": [2, 0, 1]}
    (directory / "plans.json").write_text(json.dumps(plans))
    return directory / f"{case}.npz"


def get_map(result, values):
    """One of the maps of `result`, on GRID."""
    return resample_array(values, result.grid, GRID)
