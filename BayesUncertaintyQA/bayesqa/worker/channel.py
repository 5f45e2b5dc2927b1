"""Messages between a front end and its own worker.

Scans cross the two processes' private pipes, so no copy is ever on disk for a crash to leave behind. Nothing but
what these two write is unpickled.
"""

import pickle
from collections.abc import Iterator
from typing import IO, Any

Parts = list[bytearray]
_LENGTH_BYTES = 8


def send_message(pipe: IO[bytes], message: Any) -> None:
    """Pickle `message` to `pipe`, with arrays as out-of-band buffers so that they are not copied."""
    arrays: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(message, 5, buffer_callback=arrays.append)), *(array.raw() for array in arrays)]
    pipe.write(len(parts).to_bytes(_LENGTH_BYTES, "little"))
    for part in parts:
        pipe.write(part.nbytes.to_bytes(_LENGTH_BYTES, "little"))
        pipe.write(part)
    pipe.flush()


def receive_messages(pipe: IO[bytes]) -> Iterator[Parts]:
    """Yield complete messages until `pipe` closes. The main thread unpickles them, since that imports modules."""

    def read_bytes(length: int) -> bytearray:
        part = bytearray(length)
        if pipe.readinto(part) < length:  # type: ignore[attr-defined]
            raise EOFError
        return part

    def read_length() -> int:
        return int.from_bytes(read_bytes(_LENGTH_BYTES), "little")

    try:
        while True:
            yield [read_bytes(read_length()) for _ in range(read_length())]
    except EOFError:
        return


def unpack_message(parts: Parts) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])
