"""Apply the correction of one finding to a mask."""

import numpy as np

TIGHTER, WIDER = 1, 2
"""Bits of a result's `fixes`: the tighter contour leaves the voxel out; the wider contour takes it in."""
ONE_STEP_CORRECTION, LEVELS_CORRECTION = "one step", "levels"
"""A finding's `correction`: both bits at once, or a choice between them."""
_LEVEL_PROBABILITY = 0.8
_MAX_LEVEL = 100


def compute_possible_fixes(probability: np.ndarray) -> np.ndarray:
    """The tighter and the wider contour are the 80% and the 20% level of the structure's `probability`."""
    is_removable, is_addable = probability < _LEVEL_PROBABILITY, probability > 1 - _LEVEL_PROBABILITY
    return (TIGHTER * is_removable + WIDER * is_addable).astype(np.uint8)


def get_probability_levels(probability: np.ndarray) -> np.ndarray:
    """In per cent, as a result's `probability_levels` holds them."""
    return np.rint(probability * _MAX_LEVEL).astype(np.uint8)


def apply_fix(mask: np.ndarray, finding: np.ndarray, fixes: np.ndarray, choice: int) -> np.ndarray:
    """The structure's current `mask` after `choice` within the boolean mask `finding`.

    `choice` is TIGHTER, WIDER, or for a one-step correction TIGHTER | WIDER.
    """
    selected = (fixes & choice) * finding
    return (mask & (selected != TIGHTER)) | (selected == WIDER)


def move_to_level(mask: np.ndarray, finding: np.ndarray, levels: np.ndarray, level: int) -> np.ndarray:
    """`mask`, with its outline within the boolean mask `finding` moved to `level` per cent of probability."""
    return np.where(finding, levels >= level, mask)
