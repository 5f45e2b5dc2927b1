"""A synthetic T2 pelvis. The gland's middle is the origin, and fat has an intensity of about 0.7."""

from collections.abc import Sequence

import numpy as np

from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.demo.canvas import Canvas, Section, Shape

_GRID = Grid((256, 256, 24), (0.7, 0.7, 3.3), (-89.25, -86.25, -36.3))
_CORTEX, _WALL, _URINE = 0.06, 0.2, 0.95

_MUSCLES: tuple[Sequence[Section], ...] = (
    # Gluteus, quadratus femoris, iliopsoas, adductors, pectineus, rectus, the two obturators and levator ani.
    ((-40, 58, 78, 52, 26, -12), (0, 58, 78, 52, 24, -20), (42, 50, 82, 50, 22, -24)),
    ((-40, 92, 26, 22, 28, 0), (-12, 90, 36, 24, 18, -20), (4, 76, 52, 30, 7, -8), (42, 76, 58, 28, 8, -20)),
    ((-40, 94, -34, 18, 30, 0), (0, 90, -42, 18, 24, 0), (42, 86, -44, 18, 16, 0)),
    ((-40, 50, -40, 48, 25, 22), (-14, 54, -46, 42, 19, 22), (-4, 46, -58, 26, 8, 12), (2, 40, -62, 12, 3, 12)),
    ((-40, 76, -14, 22, 26, 0), (-5, 66, -36, 32, 14, 38), (14, 58, -46, 22, 9, 35), (28, 54, -46, 8, 3, 35)),
    ((8, 10, -68, 8, 3, 0), (42, 17, -72, 17, 6, 5)),
    ((-40, 48, -6, 42, 19, 46), (-12, 53, -12, 44, 18, 46), (0, 50, -22, 36, 13, 48), (8, 46, -32, 10, 4, 40)),
    ((-36, 35, 22, 4, 22, -32), (-18, 39, 12, 10, 40, -24), (0, 43, 8, 11, 44, -13), (18, 47, 8, 9, 42, -5),
     (42, 53, 14, 5, 34, 0)),
    ((-40, 12, 28, 6, 20, 8), (-22, 18, 14, 5.5, 34, 2), (-10, 27, 14, 3.5, 38, 6), (4, 31, 28, 2.5, 32, 14),
     (18, 30, 52, 2, 24, 40)),
)  # fmt: skip
_BONES: tuple[Sequence[Section], ...] = (
    # Pubis, ischium, the hip's socket and the femoral head.
    ((-34, 25, -2, 4, 18, -32), (-20, 14, -31, 6, 17, -28), (-8, 12, -45, 10, 16, -28), (4, 17, -49, 18, 11, 30),
     (13, 31, -46, 26, 8, 32), (24, 50, -34, 17, 9, 45)),
    ((-40, 54, 36, 11, 20, -35), (-18, 62, 37, 14, 18, -25), (0, 67, 31, 14, 20, -10), (11, 69, 26, 15, 22, 0)),
    ((2, 68, 14, 8, 26, 0), (12, 72, 5, 17, 43, 0), (42, 76, 8, 18, 42, 0)),
    ((-5, 88, 4, 10, 10), (4, 86, 0, 20, 20), (20, 85, -2, 24, 24), (34, 85, -2, 19, 19), (42, 85, -2, 9, 9)),
)  # fmt: skip
_GLAND = ((-21, 0, 4, 7, 7), (-15, 0, 3, 15, 13), (-7, 0, 1, 22, 17), (2, 0, 0, 25, 19), (10, 0, 0, 24, 19),
          (16, 0, 1, 20, 16), (21, 1, 3, 13, 10))  # fmt: skip


def draw_phantom(seed: int = 0) -> tuple[Scan, Contour]:
    """Generate a synthetic T2 pelvis. The gland's base has low contrast with the bladder neck.

    Args:
        seed: The random seed.

    Returns:
        The scan and the true contour of the gland.
    """
    canvas = Canvas(_GRID, seed)
    fine, coarse = canvas.generate_noise(3, 1.3, 1.3), canvas.generate_noise(5, 3.2, 3.2)
    _draw_fat(canvas, fine, coarse)
    _draw_walls(canvas, fine, coarse)
    _draw_neighbors(canvas, fine, coarse)
    gland = _draw_gland(canvas, fine, coarse)
    voxels = (canvas.simulate_acquisition(noise=0.022) * 800).astype(np.int16)
    scan = Scan(voxels, _GRID, "synthetic-pelvis")
    return scan, Contour.from_mask("prostate", canvas.compute_mask(gland), _GRID, label=1)


def _draw_fat(canvas: Canvas, fine: np.ndarray, coarse: np.ndarray) -> None:
    septa = _compute_ridges(canvas.generate_noise(9, 6, 6), 0.2) * (0.5 + 0.4 * coarse).clip(0, 1)
    vessels = (canvas.generate_noise(14, 1.9, 1.9) - 1.8).clip(0, 0.6)
    canvas.voxels[:] = 0.68 + 0.025 * fine + 0.015 * coarse - 0.2 * septa - 0.6 * vessels
    for x, y, radius in ((62, -62, 6), (74, -66, 4.5)):
        for vessel in canvas.create_tube_pair(((-40, x + 10, y - 6, radius, radius), (42, x, y + 6, radius, radius))):
            canvas.paint_shape(vessel, 0.1)


def _draw_walls(canvas: Canvas, fine: np.ndarray, coarse: np.ndarray) -> None:
    across_fibres = canvas.y + np.float32(0.55) * np.abs(canvas.x) * np.tanh((canvas.y - 45) / 8)
    marbling = (np.sin(across_fibres + 0.5 * coarse) * canvas.generate_noise(6, 3, 12) - 0.5).clip(0, 1)
    muscle = 0.14 + 0.012 * fine + 0.012 * coarse + 0.2 * marbling
    fascia = (0.3 + 0.3 * canvas.generate_noise(12)).clip(0, 1)
    for sections in _MUSCLES:
        for shape in canvas.create_tube_pair(sections):
            canvas.paint_shape(shape.erode_by(-1.1), 0.55, opacity=fascia)
            canvas.paint_shape(shape, muscle)
    marrow = 0.46 + 0.04 * fine + 0.025 * coarse
    for sections in _BONES:
        for shape in canvas.create_tube_pair(sections):
            canvas.paint_shape(shape, _CORTEX)
            canvas.paint_shape(shape.erode_by(1.8), marrow, edge_mm=1.6)


def _draw_neighbors(canvas: Canvas, fine: np.ndarray, coarse: np.ndarray) -> None:
    plexus = canvas.create_tube(((-28, 0, 0, 14, 28), (-10, 0, 0, 27, 32), (4, 0, 2, 31, 32), (28, 0, 12, 37, 20)))
    veins = np.tanh(canvas.generate_noise(9, 1.6, 2.4))
    canvas.paint_shape(plexus, 0.43 + 0.13 * veins + 0.04 * coarse, edge_mm=7, opacity=0.85)
    for bundle in canvas.create_tube_pair(((-22, 11, 15, 4, 3), (-8, 19, 18, 5, 3.5, -30), (12, 23, 19, 7, 4, -30))):
        canvas.paint_shape(bundle, 0.27 + 0.12 * veins, edge_mm=3)
    for lobe in canvas.create_tube_pair(
        ((15, 9, 19, 6, 4, 0), (24, 15, 19, 14, 7, 15), (33, 21, 23, 15, 7, 25), (41, 27, 27, 8, 4))
    ):
        canvas.paint_shape(lobe, 0.28)
        canvas.paint_shape(lobe.erode_by(1), 0.76 - 0.5 * _compute_ridges(coarse, 0.7))

    rectum = canvas.create_tube(((-40, 0, 33, 10, 13), (-22, 0, 29, 12, 13), (-4, 0, 35, 17, 15), (16, 1, 41, 19, 16),
                          (42, 4, 52, 18, 17)))  # fmt: skip
    folds = Shape(rectum.box, rectum.depth + 1.2 * coarse[rectum.box])
    canvas.paint_shape(rectum, _WALL - 0.04 + 0.02 * fine)
    canvas.paint_shape(folds.erode_by(3.6), 0.4 + 0.06 * fine, edge_mm=1.5)
    canvas.paint_shape(folds.erode_by(7), 0.08 + 0.1 * fine.clip(0), edge_mm=1.5)

    canvas.paint_shape(canvas.create_tube(((-40, 0, 0, 11, 17), (-31, 0, 2, 9, 12))), 0.62 + 0.06 * fine)
    sphincter = canvas.create_tube(((-31, 0, 2, 9, 10), (-18, 0, 2, 9, 10)))
    canvas.paint_shape(sphincter, 0.24 + 0.04 * fine, edge_mm=2)
    canvas.paint_shape(sphincter.erode_by(5.5), 0.5, edge_mm=2)

    bladder = canvas.create_tube(
        ((11, 0, -18, 14, 9), (17, 0, -17, 24, 21), (26, 0, -20, 33, 31), (42, 0, -22, 42, 38))
    )
    canvas.paint_shape(bladder, _WALL + 0.05 + 0.03 * fine, edge_mm=1.6)
    urine = canvas.create_tube(((15, 0, -24, 8, 3), (21, 0, -25, 21, 15), (27, 0, -22, 29, 25), (42, 0, -22, 38, 34)))
    canvas.paint_shape(urine, _URINE, edge_mm=1.6)


def _draw_gland(canvas: Canvas, fine: np.ndarray, coarse: np.ndarray) -> Shape:
    gland = canvas.create_tube(_GLAND)
    # Broad at the back, where it rests on the rectum, and narrow in front.
    x, y = canvas.x[gland.box], canvas.y[gland.box]
    gland = Shape(gland.box, gland.depth + 3.0 * np.tanh(x * x * y / 2500))
    clear = np.interp(canvas.z, (-22, -14, 11, 20), (0.6, 1, 1, 0.4))
    canvas.paint_shape(gland.erode_by(-1.2), 0.2, opacity=0.9 * clear**2)
    peripheral = np.interp(canvas.z, (-20, -8, 6, 16), (0.55, 0.68, 0.66, 0.4)).astype(np.float32)
    canvas.paint_shape(gland, peripheral + 0.06 * fine + 0.05 * coarse, opacity=clear)

    central = canvas.create_tube(((-15, 0, -1, 6, 7), (-6, 0, -4, 15, 12), (4, 0, -4, 20, 15), (13, 0, -2, 20, 15),
                           (21, 1, 2, 12, 9)))  # fmt: skip
    canvas.paint_shape(central, 0.27 + 0.03 * fine, edge_mm=1.6, opacity=clear)
    nodules = 0.43 + 0.055 * fine + 0.07 * coarse - 0.12 * _compute_ridges(canvas.generate_noise(6), 0.3)
    canvas.paint_shape(central.erode_by(1.6), nodules, edge_mm=2, opacity=clear)
    stroma = canvas.create_tube(((-17, 0, -6, 5, 3), (-6, 0, -13, 8, 4), (6, 0, -16, 9, 4), (17, 0, -12, 10, 5)))
    canvas.paint_shape(stroma, _WALL + 0.02 * fine, edge_mm=4)
    canvas.paint_shape(
        canvas.create_tube(((-21, 0, 3, 2, 2), (-4, 0, 4, 2, 2.5), (18, 0, -7, 1.5, 3))), 0.75, edge_mm=2
    )
    return gland


def _compute_ridges(field: np.ndarray, width: float) -> np.ndarray:
    """Thin winding lines, where a smooth field crosses zero."""
    return (1 - np.abs(field) / width).clip(0)
