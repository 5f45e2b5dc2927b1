"""Identify a scan by content, independently of name, format, axis order, pixel type and intensity scale."""

import hashlib
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from bayesqa.core.geometry import compute_bounding_box, resample_array
from bayesqa.core.scan import Scan

_CELL_COUNTS = (8, 24, 24)
_BIT_COUNT = 256
_MAX_DIFFERING_BITS = 40


def compute_perceptual_hash(scan: Scan) -> str:
    """Return a 256-bit locality-sensitive hash in hexadecimal. The image cannot be recovered from it."""
    voxels = resample_array(scan.voxels, scan.grid, scan.grid.reorient_to_lps())
    cells = voxels[compute_bounding_box(voxels > voxels.min()) or ...]
    for count in _CELL_COUNTS:
        parts = np.array_split(cells.repeat(count, 0) if len(cells) < count else cells, count)
        cells = np.stack([part.mean(0, dtype=np.float64) for part in parts], -1)
    # The high-pass filter removes the anatomy that all patients share.
    detail = np.sign(np.round((cells - ndimage.uniform_filter(cells, 3)) / (cells.std() + 1e-30), 3)).ravel()
    # A hash function, unlike a random generator, gives the same projections in every release of numpy.
    stream = np.frombuffer(hashlib.shake_128(b"bayesqa").digest(_BIT_COUNT * detail.size // 8), np.uint8)
    projections = np.unpackbits(stream).reshape(_BIT_COUNT, -1).astype(np.float32) - 0.5
    return np.packbits(projections @ detail > 0).tobytes().hex()


def has_similar_hash(candidate: str, hashes: Iterable[str]) -> bool:
    return any((int(candidate, 16) ^ int(other, 16)).bit_count() <= _MAX_DIFFERING_BITS for other in hashes)
