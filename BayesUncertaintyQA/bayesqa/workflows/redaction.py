"""Removes patient identifiers from structure names, which come from file names and free-text DICOM attributes."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bayesqa.output.privacy import Header, contains_identifier
from bayesqa.terminology import vocabulary
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import parse_name

_TOKEN = re.compile(r"[^\W_]+")
_RECORD_NUMBER = re.compile(r"\d{6}")
_LABEL_NAME = re.compile(r"label \d+")
_MIN_PATH_TOKEN_LENGTH = 3


def is_organ_name(name: str) -> bool:
    return parse_name(name).organ in ORGANS


def is_structure_name(name: str) -> bool:
    """Whether `name` is an organ, a structure derived from one, or a target volume."""
    parsed = parse_name(name)
    return (
        is_organ_name(name)
        or (parsed.is_derived and parsed.base_organ is not None)
        or any(map(vocabulary.TARGET.fullmatch, parsed.words[:1]))
    )


def is_label_name(name: str) -> bool:
    """Whether `name` stands for a value of a label map without names."""
    return bool(_LABEL_NAME.fullmatch(name))


@dataclass(frozen=True)
class Redactor:
    headers: Sequence[Header]
    path_tokens: frozenset[str]

    @classmethod
    def from_identifiers(cls, headers: Sequence[Header], path_names: Iterable[str] = ()) -> "Redactor":
        """`headers` hold patient attributes. `path_names` are file and directory names that may identify them."""
        tokens = {
            token for name in path_names for token in _tokenize_text(name) if len(token) >= _MIN_PATH_TOKEN_LENGTH
        }
        return cls(headers, frozenset(token for token in tokens if not _is_vocabulary(token)))

    def redact_text(self, text: str) -> str:
        """`text` without the tokens that contain an identifier, or empty if an identifier spans several tokens."""
        redacted = _remove_tokens(text, lambda token: token.casefold() in self.path_tokens)
        if contains_identifier(redacted, self.headers):
            redacted = _remove_tokens(redacted, lambda token: contains_identifier(token, self.headers))
            return "" if contains_identifier(redacted, self.headers) else redacted
        return redacted

    def redact_name(self, name: str) -> str:
        """A structure's name without the identifiers, and without any number as long as a medical record number."""
        if is_organ_name(name) or is_label_name(name):
            return name
        return self.redact_text(_remove_tokens(name, _RECORD_NUMBER.search)) or "unnamed"


def find_shared_affix(file_stems: Sequence[str]) -> str:
    """The words that all `file_stems` add to structure names, as in `Doe_Brainstem` and `Doe_GTV`. Empty if none."""
    if not file_stems or any(map(is_organ_name, file_stems)):
        return ""
    shared = set.intersection(*(set(_tokenize_text(stem)) for stem in file_stems))
    affix = {token for token in shared if not _is_vocabulary(token)}
    remainders = [_remove_tokens(stem, lambda token: token.casefold() in affix) for stem in file_stems]
    return " ".join(sorted(affix)) if any(map(is_structure_name, remainders)) else ""


def _is_vocabulary(token: str) -> bool:
    return is_structure_name(token) or token in vocabulary.SIDE_TOKENS


def _remove_tokens(text: str, predicate: Callable[[str], object]) -> str:
    remainder = _TOKEN.sub(lambda token: "" if predicate(token[0]) else token[0], text)
    return text if remainder == text else re.sub(r"([ _-])[ _-]+", r"\1", remainder).strip(" _-^.,")


def _tokenize_text(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())
