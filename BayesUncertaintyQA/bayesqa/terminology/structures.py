"""Derive a structure's color, code and side from its name."""

import colorsys

from bayesqa.core.structure import Structure
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import parse_name

SIDE_CODES = {"left": "7771000", "right": "24028007"}
_HUE_STEP = 0.381966
"""The golden angle as a fraction of a turn, which keeps any number of hues distinct."""


def create_structure(name: str, label: int) -> Structure:
    """Return the structure with the color, terminology and side that `name` implies."""
    parsed = parse_name(name)
    organ = ORGANS.get(parsed.organ)
    if organ is None:
        rgb = colorsys.hsv_to_rgb(label * _HUE_STEP % 1, 0.45 + 0.15 * (label % 3), 0.9)
        return Structure(name, label, tuple(round(255 * channel) for channel in rgb), side=parsed.side)
    red, green, blue = organ.color
    # Swapped sides are easier to see in two colors.
    color = (green, red, blue) if parsed.side == "right" else organ.color
    return Structure(name, label, color, organ.code or None, organ.meaning or None, parsed.side)


def is_contralateral_pair(first: Structure, second: Structure) -> bool:
    """Return whether both are the same organ on opposite sides."""
    organs = {structure.code or parse_name(structure.name).organ for structure in (first, second)}
    return {first.side, second.side} == {"left", "right"} and len(organs) == 1
