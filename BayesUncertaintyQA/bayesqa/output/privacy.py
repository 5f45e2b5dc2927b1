"""Keep patient identifiers that occur in file and directory names out of everything that is passed on."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import is_dicom

_NAME_KEYWORDS = ("PatientName", "OtherPatientNames")
_ID_KEYWORDS = ("PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber")
_HEADER_KEYWORDS = (*_NAME_KEYWORDS, *_ID_KEYWORDS, "Modality", "SeriesInstanceUID")
_MIN_SUBSTRING_LENGTH = 3
"""A shorter identifier matches only a whole token."""
_MIN_NUMBER_LENGTH = 4
_TRANSLITERATION = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "æ": "ae", "ø": "oe"})
_REDACTED = "<input file>"

Header = Mapping[str, str]


def contains_identifier(text: str, headers: Iterable[Header]) -> bool:
    """Return whether `text` contains a part of a patient's name, or an ID, in any case, spelling or punctuation."""
    tokens = _tokenize_text(text)
    joined = "".join(tokens)
    return any(
        identifier in (joined if len(identifier) >= _MIN_SUBSTRING_LENGTH else (*tokens, joined))
        for header in headers
        for identifier in _list_identifiers(header)
    )


def get_public_name(name: str, headers: Iterable[Header]) -> str:
    """Return `name`, or a pseudonym such as "CT-3fa2b1c4" if it contains an identifier from `headers`."""
    headers = list(headers)
    if not contains_identifier(name, headers):
        return name
    seed = headers[0].get("SeriesInstanceUID") or name
    modality = headers[0].get("Modality")
    prefix = modality if modality in ("CT", "MR", "PT") else "scan"
    return f"{prefix}-{hashlib.sha256(seed.encode(errors='replace')).hexdigest()[:8]}"


def get_public_scan_name(scan: Scan) -> str:
    return get_public_name(scan.name, [scan.header])


def read_patient_headers(paths: Iterable[Path]) -> list[Header]:
    """Return the identifying attributes of each DICOM file in `paths`, and of one file of each subdirectory."""
    headers = []
    for path in paths:
        groups = [[Path(parent, name) for name in sorted(names)] for parent, _, names in os.walk(path)] or [[path]]
        for group in groups:
            if header := next(filter(None, map(_read_header, group)), None):
                headers.append(header)
    return headers


def redact_paths(message: str, sources: Iterable[Path], case_name: str) -> str:
    """Remove from `message` the paths of `sources`, and the names of the files and directories within them.

    A file that is named after `case_name` keeps its name, which is public already.
    """
    sources = list(sources)
    entries = [*sources, *(entry for source in sources for entry in _list_entries(source))]
    names = {name for entry in entries for name in (entry.name, entry.name.split(".")[0]) if name and name in message}
    names = {name for name in names if name.split(".")[0] != case_name}
    # A directory that is called "a" or "CT" must not remove those words from the sentence.
    ambiguous = {name for name in names if name.isalpha() or len(name) < _MIN_NUMBER_LENGTH}
    headers = read_patient_headers(sources) if ambiguous else []
    private = {name for name in names if name not in ambiguous or contains_identifier(name, headers)}
    for entry in entries:
        if entry.name in message:
            forms = (entry, entry.absolute(), entry.resolve(), *_list_suffixes(entry))
            private |= {text for form in forms if len(form.parts) > 1 for text in (str(form), form.as_posix())}
    for text in sorted(private, key=len, reverse=True):
        message = re.sub(rf"(?<![\w<]){re.escape(text)}(?![\w>])", _REDACTED, message)
    return message


def _list_suffixes(path: Path) -> list[Path]:
    return [Path(*path.parts[index:]) for index in range(1, len(path.parts))]


def _list_entries(directory: Path) -> Iterator[Path]:
    for parent, directory_names, file_names in os.walk(directory):
        yield from (Path(parent, name) for name in (*directory_names, *file_names))


def _read_header(path: Path) -> Header | None:
    # A file that cannot be parsed is refused later, by the reader that can name the cause.
    with suppress(Exception):
        if is_dicom(path):
            import pydicom

            dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=list(_HEADER_KEYWORDS))
            if "PatientName" in dataset or "PatientID" in dataset:
                return {keyword: str(dataset.get(keyword) or "") for keyword in _HEADER_KEYWORDS}
    return None


def _list_identifiers(header: Header) -> Iterator[str]:
    for keyword in _NAME_KEYWORDS:
        name = header.get(keyword, "").casefold()
        tokens = [*_tokenize_text(name), *_tokenize_text(name.translate(_TRANSLITERATION))]
        # "MR" in a name is a title, and in a path a modality. A single letter is an initial.
        yield from (token for token in tokens if (len(token) > 1 or not token.isascii()) and token not in ("mr", "ct"))
    for keyword in _ID_KEYWORDS:
        if tokens := _tokenize_text(header.get(keyword, "")):
            yield "".join(tokens)
            numbers = (token.lstrip("0") for token in tokens if token.isdecimal())
            yield from (number for number in numbers if len(number) >= _MIN_NUMBER_LENGTH)


def _tokenize_text(text: str) -> list[str]:
    """Split into runs of letters and runs of digits. Case and accents are dropped."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.findall(r"[^\W\d_]+|\d+", unaccented)
