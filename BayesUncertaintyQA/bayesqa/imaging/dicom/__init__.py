"""Reading and writing DICOM. Error messages reach worklists, so they identify objects by UID, never by path."""

from pathlib import Path

_PREAMBLE_LENGTH = 128


def is_dicom(path: Path) -> bool:
    """Test by content, since exports use any file name. Some planning systems omit the preamble."""
    try:
        with path.open("rb") as stream:
            prefix = stream.read(_PREAMBLE_LENGTH + 4)
    except OSError:
        return False
    return prefix[_PREAMBLE_LENGTH:] == b"DICM" or prefix[:2] in (b"\x02\x00", b"\x08\x00")
