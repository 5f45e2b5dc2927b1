"""Detect truncated NIfTI files and corrupt compressed data, which ITK reads without an error.

Each check compares the stream's trailer first, so that an intact file is decompressed only once.
"""

import gzip
import io
import os
import re
import zlib
from pathlib import Path

import numpy as np

DECOMPRESSION_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
"""The exceptions that the checks raise."""
_GZIP_MAGIC = b"\x1f\x8b"
_COMPRESSED_DATA_START = re.compile(
    rb"encoding: *gz.*?\r?\n\r?\n(?=\x1f\x8b)|CompressedData = True.*?ElementDataFile = LOCAL\r?\n", re.DOTALL
)
_MAX_HEADER_BYTES = 2**18


def read_leading_bytes(path: Path, count: int) -> bytes:
    """Return the first `count` bytes of `path`, after decompression if it is gzipped."""
    with open_decompressed(path) as stream:
        return stream.read(count)


def open_decompressed(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if _is_gzipped(path) else path.open("rb")


def require_length(path: Path, byte_count: int) -> None:
    if not _is_gzipped(path):
        length = path.stat().st_size
    elif int.from_bytes(_read_gzip_trailer(path)[4:], "little") == byte_count % 2**32:
        length = byte_count
    else:
        length = _get_uncompressed_length(path)
    if length < byte_count:
        raise EOFError


def require_checksum(path: Path, voxels: np.ndarray, offset: int) -> None:
    """Verify `voxels`, which follow `offset` header bytes. On a mismatch, as after rescaling, decompress the file."""
    trailer = _read_gzip_trailer(path)
    crc, adler = int.from_bytes(trailer[:4], "little"), int.from_bytes(trailer[4:], "big")
    if _is_gzipped(path):
        if zlib.crc32(voxels.data, zlib.crc32(read_leading_bytes(path, offset))) != crc:
            _get_uncompressed_length(path)
        return
    header = _COMPRESSED_DATA_START.search(read_leading_bytes(path, _MAX_HEADER_BYTES))
    if header and zlib.crc32(voxels.data) != crc and zlib.adler32(voxels.data) != adler:
        zlib.decompress(path.read_bytes()[header.end() :], zlib.MAX_WBITS + 32)


def _get_uncompressed_length(path: Path) -> int:
    with gzip.open(path) as stream:
        return stream.seek(0, os.SEEK_END)


def _read_gzip_trailer(path: Path) -> bytes:
    with path.open("rb") as stream:
        stream.seek(-8, os.SEEK_END)
        return stream.read()


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(2) == _GZIP_MAGIC
