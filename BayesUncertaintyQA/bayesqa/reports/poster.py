"""One image of a result: its contour, its uncertainty and its first findings."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from bayesqa.core.model_card import DISCLAIMER
from bayesqa.core.result import Result
from bayesqa.core.storage import write_atomically
from bayesqa.reports.case import CaseRenderer

_TILE, _GAP, _CAPTION = 400, 12, 60
_BACKGROUND_COLOR, _TEXT_COLOR, _SECONDARY_TEXT_COLOR = (18, 22, 28), (240, 243, 247), (160, 170, 184)


def write_poster(path: Path, result: Result) -> None:
    renderer, score = CaseRenderer(result, pixels=_TILE), result.structures[0]
    extent = result.contours()[0].grid
    center = extent.index_to_physical([(length - 1) / 2 for length in extent.shape])
    tiles = [
        (
            renderer.render_slice(center, 150, None),
            "Contour",
            f"{score.volume_ml:.0f} ml, predicted Dice {score.predicted_dice:.2f}",
        ),
        (renderer.render_overview([0.5])[0], "Uncertainty", "entropy lights up the whole boundary"),
    ]
    for finding in result.findings[:2]:
        caption = ", ".join(filter(None, (f"slice {finding.slice}", f"{finding.volume_ml:.1f} ml", finding.hint)))
        tiles.append((renderer.render_finding(finding), f"Finding {finding.rank} of {len(result.findings)}", caption))
    poster = Image.new("RGB", (len(tiles) * (_TILE + _GAP) + _GAP, _TILE + _CAPTION + 4 * _GAP), _BACKGROUND_COLOR)
    drawing = ImageDraw.Draw(poster)
    large, small = ImageFont.load_default(22), ImageFont.load_default(17)
    for index, (image, title, caption) in enumerate(tiles):
        left = _GAP + index * (_TILE + _GAP)
        drawing.text((left, _GAP), title, _TEXT_COLOR, large)
        drawing.text((left, _GAP + 29), caption, _SECONDARY_TEXT_COLOR, small)
        poster.paste(image, (left, _GAP + _CAPTION))
    drawing.text(
        (_GAP, poster.height - _GAP),
        f"{result.scan.name}, {result.card.name}. {DISCLAIMER}",
        _SECONDARY_TEXT_COLOR,
        small,
        "ls",
    )
    with write_atomically(path) as temporary_path:
        poster.save(temporary_path)
