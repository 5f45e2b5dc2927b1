"""The color scale of overlays, shared by the reports and the panel."""

import numpy as np

HEAT = ((120, 28, 160), (226, 48, 80), (255, 140, 20), (255, 244, 110))
"""RGB, from low to high."""


def interpolate_heat(fractions: float | np.ndarray) -> np.ndarray:
    """Return the (..., 3) RGB values of `HEAT` at `fractions` from 0 to 1."""
    stops = np.linspace(0, 1, len(HEAT))
    return np.stack([np.interp(fractions, stops, channel) for channel in zip(*HEAT, strict=True)], -1)
