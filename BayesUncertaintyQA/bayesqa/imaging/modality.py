"""Infer the modality of a scan from its header or its intensities."""

import numpy as np

from bayesqa.core.scan import Scan


def get_modality(scan: Scan) -> str:
    return scan.header.get("Modality") or ("CT" if is_in_hounsfield_units(scan.voxels) else "MR")


def is_in_hounsfield_units(voxels: np.ndarray) -> bool:
    """In a CT most of the body lies near 0, and air or fat lies well below it."""
    sample = voxels[::2, ::4, ::4]
    body = sample[sample > -500]
    if not body.size:
        return False
    is_mostly_soft = np.mean(np.abs(body) < 200) > 0.5
    has_air = np.mean((sample > -1100) & (sample < -850)) > 0.01 or sample.min() < -850
    has_fat = np.mean(body < -30) > 0.01
    return bool(is_mostly_soft and has_air and has_fat)
