"""Images of slices in radiological orientation: the patient's left (sagittal: posterior) is on the right."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from bayesqa.core.colors import interpolate_heat
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.scan import Scan

PLANE_AXES = {
    "axial": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "coronal": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "sagittal": ((0, 1, 0), (0, 0, -1), (-1, 0, 0)),
}
"""The LPS directions of an image's rightward axis, downward axis and normal."""
_OUTLINE_COLOR = (80, 220, 120)
_OUTLINE_PIXELS, _SHADOW_PIXELS = 1.9, 4.0
_WINDOW_PERCENTILES = (0.5, 95)
"""The upper one is low, or the high signal near an endorectal coil would leave the gland dark."""
_WHITE = 0.85
"""The scan's maximum brightness, below 1 for the contrast of outlines and overlays."""
_LEVELS = np.linspace(0, 1, 256)
_HEAT_ALPHA = np.interp(_LEVELS, (0.04, 0.35, 1), (0, 120, 165))
_HEAT_TABLE = np.column_stack([interpolate_heat(_LEVELS), _HEAT_ALPHA]).astype(np.uint8)


@dataclass(frozen=True)
class Overlay:
    """A heat map, transparent at 0 and saturated from `top` upward."""

    values: np.ndarray
    grid: Grid
    top: float = 1.0


def render_slice(
    scan: Scan | Grid,
    center_lps: Sequence[float] | np.ndarray,
    width_mm: float,
    *,
    outlines: Sequence[Contour] = (),
    overlay: Overlay | None = None,
    window: Sequence[float] | None = None,
    pixels: int = 320,
    plane: str = "axial",
) -> Image.Image:
    """Render a square of side `width_mm` around `center_lps`. `outlines` and `overlay` may lie on any grid.

    `window` holds the values shown as black and as white; by default, percentiles of the visible voxels. With a grid
    as `scan`, the background is black. `plane` is a key of `PLANE_AXES`.
    """
    grid = scan.grid if isinstance(scan, Scan) else scan
    affine = grid.reorient_to_lps().affine
    affine[:3, :3] = affine[:3, :3] @ np.transpose(PLANE_AXES[plane])
    lattice = Grid.from_affine((1, 1, 1), affine)
    center = np.round(lattice.physical_to_index(center_lps)).astype(int)
    radii = np.array([0, *(max(1, round(width_mm / 2 / step)) for step in lattice.spacing_zyx[1:])])
    view = lattice.crop_to_box(tuple(map(slice, center - radii, center + radii + 1)))

    def resize_levels(fractions: np.ndarray) -> Image.Image:
        levels = Image.fromarray((fractions.clip(0, 1) * 255).astype(np.uint8))
        return levels.resize((pixels, pixels), Image.Resampling.BICUBIC)

    values = (
        scan.resample_to(view)[0].astype(np.float32) if isinstance(scan, Scan) else np.zeros(view.shape[1:], np.float32)
    )
    is_scanned = np.zeros(values.shape, bool)
    is_scanned[view.get_overlap_slices(grid)[1:]] = True
    black, white = window or np.percentile(values[is_scanned] if is_scanned.any() else values, _WINDOW_PERCENTILES)
    image = resize_levels(((values - black) / max(white - black, 1e-20)).clip(0, 1) * is_scanned * _WHITE).convert(
        "RGB"
    )
    if overlay:
        fractions = resample_array(overlay.values, overlay.grid, view, linear=True)[0] / overlay.top
        heat = Image.fromarray(_HEAT_TABLE.take(np.asarray(resize_levels(fractions)), 0))
        image.paste(heat, mask=heat)
    for contour in outlines:
        mask = contour.resample_to(view)[0]
        if mask.any():
            _draw_outline(
                image,
                resize_levels(ndimage.gaussian_filter(mask, 0.6, output=np.float32)),
                contour.color or _OUTLINE_COLOR,
            )
    return image


def image_to_data_uri(image: Image.Image) -> str:
    """For the `src` of an image within a page. JPEG is ten times faster to encode than PNG."""
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def _draw_outline(image: Image.Image, soft_mask: Image.Image, color: Sequence[int]) -> None:
    """Value over slope is the distance to the half level, which gives a smooth line of even width."""
    box = soft_mask.getbbox()
    if box is None:
        return
    levels = np.pad(np.asarray(soft_mask.crop(box), np.float32), 1, "edge")
    across, down = levels[1:-1, 2:] - levels[1:-1, :-2], levels[2:, 1:-1] - levels[:-2, 1:-1]
    distance = 2 * np.abs(levels[1:-1, 1:-1] - 127.5) / np.sqrt(across**2 + down**2 + 1e-3)
    for line_color, width, opacity in (((0, 0, 0), _SHADOW_PIXELS, 110), (tuple(color), _OUTLINE_PIXELS, 255)):
        cover = ((width + 1) / 2 - distance).clip(0, 1) * opacity
        image.paste(line_color, box, Image.fromarray(cover.astype(np.uint8)))
