"""A gzip encoder whose time is nearly independent of the length of zero runs. Its output is standard gzip."""

import gzip
import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import cache

HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LAST_BLOCK = b"\x03\0"
_MAX_RUN_LENGTH = 1 << 18
_POLYNOMIAL, _ALL_BITS = 0xEDB88320, 0xFFFFFFFF


def compress_chunks(chunks: Iterable[bytes | int], strategy: int = zlib.Z_RLE) -> Iterator[bytes]:
    """Compress `chunks`, in which an integer stands for that many zero bytes. The default strategy is RLE."""
    yield HEADER
    checksum = length = 0
    for chunk in chunks:
        if isinstance(chunk, int):
            yield _deflate_zeros(_MAX_RUN_LENGTH) * (chunk // _MAX_RUN_LENGTH)
            yield from (_deflate_zeros(run) for run in _split_into_powers_of_two(chunk % _MAX_RUN_LENGTH))
            for run in _split_into_powers_of_two(chunk):
                checksum = _multiply_polynomials(_compute_crc_shift(run), checksum ^ _ALL_BITS) ^ _ALL_BITS
            length += chunk
        else:
            yield _deflate_bytes(chunk, strategy)
            checksum, length = zlib.crc32(chunk, checksum), length + len(chunk)
    yield _LAST_BLOCK + struct.pack("<II", checksum, length & _ALL_BITS)


def is_truncated(data: bytes) -> bool:
    """Return whether `data` is an incomplete output of `compress_chunks`."""
    if not HEADER.startswith(data[: len(HEADER)]):
        return False
    try:
        return not gzip.decompress(data)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return True


def _deflate_bytes(data: bytes, strategy: int) -> bytes:
    """Return byte-aligned deflate blocks without earlier references, which can be concatenated."""
    compressor = zlib.compressobj(1, wbits=-15, strategy=strategy)
    return compressor.compress(data) + compressor.flush(zlib.Z_FULL_FLUSH)


@cache
def _deflate_zeros(length: int) -> bytes:
    return _deflate_bytes(bytes(length), zlib.Z_RLE)


def _split_into_powers_of_two(total: int) -> list[int]:
    return [1 << bit for bit in range(total.bit_length()) if total >> bit & 1]


@cache
def _compute_crc_shift(run: int) -> int:
    """A run of zero bytes multiplies a CRC by x ** (8 * run). `run` is a power of two."""
    return 1 << 23 if run == 1 else _multiply_polynomials(_compute_crc_shift(run // 2), _compute_crc_shift(run // 2))


def _multiply_polynomials(first: int, second: int) -> int:
    """Multiply `first` and `second` modulo the CRC polynomial. The highest bit is x ** 0."""
    product = 0
    for bit in range(31, -1, -1):
        if first >> bit & 1:
            product ^= second
        second = second >> 1 ^ _POLYNOMIAL * (second & 1)
    return product
