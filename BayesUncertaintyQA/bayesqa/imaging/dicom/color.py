"""Conversion between sRGB and DICOM's scaled CIELab."""

from collections.abc import Sequence

import numpy as np

_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_TO_RELATIVE_XYZ = _TO_XYZ / _TO_XYZ.sum(1, keepdims=True)
_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_OFFSET, _SCALE = np.array([-16, 128, 128]), 65535 / np.array([100, 255, 255])
_LAB_DELTA = 6 / 29


def rgb_to_lab(color: Sequence[int]) -> list[int]:
    rgb = np.divide(color, 255)
    xyz = _TO_RELATIVE_XYZ @ np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    roots = np.where(xyz > _LAB_DELTA**3, np.cbrt(xyz), xyz / (3 * _LAB_DELTA**2) + 4 / 29)
    return [round(value) for value in ((_TO_LAB @ roots + _OFFSET) * _SCALE).clip(0, 65535)]


def lab_to_rgb(lab: Sequence[int]) -> tuple[int, ...]:
    roots = np.linalg.solve(_TO_LAB, np.divide(lab, _SCALE) - _OFFSET)
    xyz = np.where(roots > _LAB_DELTA, roots**3, 3 * _LAB_DELTA**2 * (roots - 4 / 29))
    linear = np.linalg.solve(_TO_RELATIVE_XYZ, xyz).clip(0, 1)
    rgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return tuple(round(255 * value) for value in rgb)
