"""Assigns contours to structures. An ambiguous assignment becomes a question and is never guessed."""

import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import IntEnum, auto
from functools import cache
from typing import Any, Protocol, TypeVar

from bayesqa.core.errors import InputError
from bayesqa.core.structure import Structure
from bayesqa.terminology.organ_table import ORGAN_CODES, ORGANS
from bayesqa.terminology.parser import parse_name

T = TypeVar("T")
_SATURATED_LABEL = 255
"""Many programs save a single mask with this value."""
_MISSPELLING_SIMILARITY = 0.8
_logger = logging.getLogger(__name__)


class _Evidence(IntEnum):
    """Why a contour is a structure, in ascending priority."""

    NONE = auto()
    POSSIBLE = auto()
    LABEL_VALUE = auto()
    STORED_ANSWER = auto()
    APPROXIMATE_NAME = auto()
    NAME = auto()
    CODE = auto()
    CODE_AND_NAME = auto()
    NAME_MAP = auto()


class StoredAnswer(str):
    """A structure name (or "") that answered a question on another case. It never overrides an unambiguous name."""

    preferred_to: frozenset[str] | None = None
    """Name keys of the other options of that question. None if they were not recorded."""
    rejected_for: frozenset[str] = frozenset()
    """Structures for which the answer was "none of them". Empty with the value "" means all structures."""


class Named(Protocol):
    """A Contour, a Structure or a MatchCandidate."""

    @property
    def name(self) -> str: ...
    @property
    def code(self) -> str | None: ...
    @property
    def side(self) -> str | None: ...


@dataclass(frozen=True)
class MatchCandidate:
    """A contour without its mask."""

    name: str
    code: str | None = None
    side: str | None = None


@dataclass(frozen=True)
class AmbiguousMatch:
    structure: str
    options: tuple[str, ...]
    """Names of the contours that may be it. "None of them" is an answer too."""

    def __str__(self) -> str:
        return f"Is {self.structure} the contour {' or '.join(map(repr, self.options))}?"


@dataclass(frozen=True)
class Matching:
    indices: tuple[int | None, ...]
    """For each structure the index of its contour, or None where it has none or is in question."""
    questions: tuple[AmbiguousMatch, ...]

    def select_matched(self, contours: Sequence[T]) -> list[T | None]:
        """Each structure's item of `contours`. Raises `InputError` if there are questions."""
        if self.questions:
            example = f"{self.questions[0].options[0]},{self.questions[0].structure}"
            raise InputError(
                f"The contours' names are ambiguous. {' '.join(map(str, self.questions))} "
                f"Rename them, or answer in a name map (--names) with a line such as: {example}"
            )
        return [None if index is None else contours[index] for index in self.indices]


def format_unnamed_label(label: int) -> str:
    """The name of a value in a label map that has no names. Only such a contour is matched by its value."""
    return f"label {label}"


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Append the 1-based index to each duplicate name, so that none of them matches without a question."""
    return [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]


def deduplicate_names(items: Collection[T]) -> list[T]:
    """Return `items`, which are dataclasses with a `name`, renamed by `make_names_unique`."""
    named: Collection[Any] = items
    names = make_names_unique([item.name for item in named])
    return [replace(item, name=name) for item, name in zip(named, names, strict=True)]


def normalize_name(name: str) -> str:
    """Names in a name map are compared without regard to case and separators. A bare number is a label value."""
    key = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()
    return format_unnamed_label(int(key)) if key.isdecimal() else key


def match_structures(
    structures: Sequence[Structure], contours: Sequence[Named], names: Mapping[str, str] | None = None
) -> Matching:
    """Match by name map, then code, then name, then stored answer, then label value.

    `names` maps a contour name to a structure name, or to "" for a contour that is none of `structures`.
    """
    answers = {normalize_name(contour): structure for contour, structure in (names or {}).items()}
    name_map = {key: value for key, value in answers.items() if not isinstance(value, StoredAnswer)}
    stored_answers = {key: value for key, value in answers.items() if isinstance(value, StoredAnswer)}
    _validate_name_map(name_map, structures, contours)
    if len(structures) == 1 and [contour.name for contour in contours] == [format_unnamed_label(_SATURATED_LABEL)]:
        name_map.setdefault(format_unnamed_label(_SATURATED_LABEL), structures[0].name)
    keys = [normalize_name(contour.name) for contour in contours]
    evidence = [_rate_contours(structure, contours, keys, name_map, stored_answers) for structure in structures]
    # A contour is a candidate only for the structures for which its evidence is strongest.
    strongest = [max(column) for column in zip(*evidence, strict=True)]
    candidates, confirmed = [], []
    for structure, row in zip(structures, evidence, strict=True):
        eligible = {index: value for index, value in enumerate(row) if _Evidence.NONE < value == strongest[index]}
        best = max(eligible.values(), default=_Evidence.NONE)
        # An answer on a doubtful name holds only against the alternatives that the user saw.
        threshold = _Evidence.POSSIBLE if best == _Evidence.STORED_ANSWER else best
        options = [index for index, value in eligible.items() if value >= threshold]
        is_confirmed = len(options) == 1 and best > _Evidence.POSSIBLE
        if not is_confirmed and best != _Evidence.NAME_MAP:
            options, is_confirmed = _apply_stored_answers(structure, options, keys, stored_answers)
        candidates.append(options)
        confirmed.append(is_confirmed)
    indices: list[int | None] = []
    questions = []
    for structure, options, is_confirmed in zip(structures, candidates, confirmed, strict=True):
        is_unique = is_confirmed and sum(options[0] in each for each in candidates) == 1
        indices.append(options[0] if is_unique else None)
        if options and not is_unique:
            questions.append(AmbiguousMatch(structure.name, tuple(contours[index].name for index in options)))
    return Matching(tuple(indices), tuple(questions))


def _is_same_structure(first_name: str, second_name: str) -> bool:
    return parse_name(first_name).canonical_name == parse_name(second_name).canonical_name


def _apply_stored_answers(
    structure: Structure, options: list[int], keys: Sequence[str], stored_answers: Mapping[str, StoredAnswer]
) -> tuple[list[int], bool]:
    """The contour indices of `options` that remain, and whether an answer confirms the single remaining one."""
    answers = {index: stored_answers[keys[index]] for index in options if keys[index] in stored_answers}
    selected = [index for index, answer in answers.items() if _is_same_structure(answer, structure.name)]
    remaining = [
        index
        for index in options
        if index in selected or index not in answers or not _is_rejected(answers[index], structure)
    ]
    if len(selected) == 1:
        preferred_to = answers[selected[0]].preferred_to
        if preferred_to is None or {keys[index] for index in remaining if index not in selected} <= preferred_to:
            return selected, True
    return remaining, False


def _is_rejected(answer: StoredAnswer, structure: Structure) -> bool:
    if answer or not answer.rejected_for:
        return not _is_same_structure(answer, structure.name)
    return any(_is_same_structure(name, structure.name) for name in answer.rejected_for)


def _rate_contours(
    structure: Structure,
    contours: Sequence[Named],
    keys: Sequence[str],
    name_map: Mapping[str, str],
    stored_answers: Mapping[str, StoredAnswer],
) -> list[_Evidence]:
    mapped_keys = [key for key, value in name_map.items() if _is_same_structure(value, structure.name)]
    row = []
    for contour, key in zip(contours, keys, strict=True):
        if key in name_map:
            row.append(_Evidence.NAME_MAP if key in mapped_keys else _Evidence.NONE)
            continue
        evidence, answer = _rate_contour(structure, contour), stored_answers.get(key)
        if answer and _is_same_structure(answer, structure.name):
            # The side in this case's terminology outranks an answer on another case.
            if evidence > _Evidence.NONE or contour.side in (None, structure.side):
                evidence = max(evidence, _Evidence.STORED_ANSWER)
        elif any(_is_misspelling(mapped_key, key) for mapped_key in mapped_keys):
            evidence = max(evidence, _Evidence.POSSIBLE)
        row.append(evidence)
    return row


def _rate_contour(structure: Structure, contour: Named) -> _Evidence:
    expected, actual = parse_name(structure.name), parse_name(contour.name)
    if contour.name == format_unnamed_label(structure.label):
        return _Evidence.LABEL_VALUE
    is_named = actual.organ == expected.organ
    # A margin that was copied from its organ keeps the organ's code.
    is_coded = structure.code is not None and contour.code == structure.code and not actual.is_derived
    if not (is_named or is_coded or actual.may_be(expected.organ)):
        return _Evidence.NONE
    sides = {contour.side, actual.side} - {None}
    if structure.side not in sides and sides:
        return _Evidence.NONE
    is_contradicted = (
        len(sides) > 1
        or (actual.organ in ORGANS and not is_named)
        or (not is_coded and structure.code is not None and contour.code in ORGAN_CODES)
    )
    if is_contradicted or (structure.side and not sides) or not (is_coded or is_named):
        return _Evidence.POSSIBLE
    if is_named and actual.is_approximate != expected.is_approximate:
        return _Evidence.APPROXIMATE_NAME
    if is_coded:
        return _Evidence.CODE_AND_NAME if is_named else _Evidence.CODE
    return _Evidence.NAME


def _is_misspelling(mapped_key: str, contour_key: str) -> bool:
    """Whether the two differ in a few letters, but not in their numbers, their side or their known organ."""
    mapped, actual = parse_name(mapped_key), parse_name(contour_key)
    return (
        re.findall(r"\d+", mapped_key) == re.findall(r"\d+", contour_key)
        and (mapped.side, mapped.is_derived) == (actual.side, actual.is_derived)
        and actual.organ not in ORGANS
        and bool(get_close_matches(mapped_key, [contour_key], cutoff=_MISSPELLING_SIMILARITY))
    )


def _validate_name_map(name_map: Mapping[str, str], structures: Sequence[Structure], contours: Sequence[Named]) -> None:
    """Report each target that is neither in `structures` nor another known organ. Raise if it would drop a contour."""
    names = [parse_name(structure.name) for structure in structures]
    canonical_names = [name.canonical_name for name in names]
    other_organs = ORGANS.keys() - {name.organ for name in names}
    for key, target in name_map.items():
        parsed = parse_name(target)
        if not (target and structures) or parsed.canonical_name in canonical_names or parsed.organ in other_organs:
            continue
        similar_names = get_close_matches(parsed.canonical_name, canonical_names, 1, _MISSPELLING_SIMILARITY)
        message = (
            f"The name map assigns {key!r} to the unknown structure {target!r}. Expected an empty cell or one of: "
            f"{', '.join(similar_names or [structure.name for structure in structures])}."
        )
        for contour in (contour for contour in contours if normalize_name(contour.name) == key):
            is_candidate = any(_rate_contour(structure, contour) > _Evidence.NONE for structure in structures)
            if is_candidate or similar_names or parsed.organ in ORGANS:
                raise InputError(message)
        _warn_once(message)


@cache
def _warn_once(message: str) -> None:
    _logger.warning("%s", message)
