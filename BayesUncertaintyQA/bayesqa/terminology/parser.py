"""Parses a structure name into its organ, its side and its remaining tokens."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

from bayesqa.terminology import vocabulary
from bayesqa.terminology.organ_table import APPROXIMATE_PREFIX, ORGANS

_MAX_PERMUTED_TOKENS = 3
_ALL_SIDE_TOKENS = vocabulary.SIDE_TOKENS | vocabulary.AMBIGUOUS_SIDE_TOKENS


@dataclass(frozen=True)
class ParsedName:
    organ: str
    """The key in `ORGANS`, or else the concatenation of `words`."""
    side: str | None
    words: tuple[str, ...]
    """The tokens without the side and the filler words."""
    base_organ: str | None = None
    """The key of the longest organ spelling within `words`: `parotid` for `Parotid_L_old`."""
    qualifiers: tuple[str, ...] = ()
    """The tokens of `words` outside that spelling."""
    is_approximate: bool = False
    """Whether the spelling can also denote a related structure."""

    @property
    def canonical_name(self) -> str:
        """Equal for all spellings of one structure, such as `optic_nerve_left`."""
        return f"{self.organ}_{self.side}" if self.side else self.organ

    def has_qualifier(self, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(token) for pattern in patterns for token in self.qualifiers)

    @property
    def is_derived(self) -> bool:
        """Whether it is a target, or a margin, union or part of an organ, such as `Brainstem_PRV03`."""
        return self.has_qualifier(vocabulary.PLANNING_OPERATION, vocabulary.UNION, vocabulary.PART)

    @property
    def target_type(self) -> str | None:
        """`gtv`, `ctv`, `itv` or `ptv` if the name starts with it. None for `Lung-PTV`."""
        return self.words[0][:3] if self.words and vocabulary.TARGET.fullmatch(self.words[0]) else None

    @property
    def is_anatomical(self) -> bool:
        """False for a couch, a bolus, a marker or an isodose volume."""
        is_object = self.has_qualifier(vocabulary.NON_ANATOMICAL) or re.fullmatch(r"dose\d*", "".join(self.words[:1]))
        return bool(self.target_type) or not is_object

    @property
    def is_planning_structure(self) -> bool:
        """Whether it is a target, a margin or a Boolean combination."""
        return self.has_qualifier(vocabulary.PLANNING_OPERATION)

    @property
    def is_body_outline(self) -> bool:
        return self.base_organ in ("body", "skin") and all(map(vocabulary.VERSION.fullmatch, self.qualifiers))

    def may_be(self, organ: str) -> bool:
        """Whether it is `organ` with an uninformative qualifier, such as `Parotid_L_old` or `Mandible2`."""
        if organ in ORGANS:
            return self.base_organ == organ and not self.is_derived
        return any(
            organ in (text := "".join(self.words[span]), text.rstrip("0123456789"))
            and not ParsedName("", None, (), qualifiers=self.words[: span.start] + self.words[span.stop :]).is_derived
            for span in _list_spans(len(self.words))
        )


@lru_cache(maxsize=4096)
def parse_name(text: str) -> ParsedName:
    tokens = _tokenize_name(text)
    tokens = _remove_fillers(tokens) or tokens
    tokens = _split_attached_side(tokens)
    sides = _find_side_tokens(tokens, text)
    side = next(iter(sides.values())) if len(set(sides.values())) == 1 else None
    words = tuple(token for index, token in enumerate(tokens) if index not in sides) if side else tuple(tokens)
    if sides and not side:
        words += ("both",)
    words = words or tuple(tokens)
    if organ := _look_up_organ(words):
        return ParsedName(organ, side, words, organ, is_approximate="".join(words) in _APPROXIMATE_SPELLINGS)
    base_organ, span = _find_organ_span(words)
    return ParsedName("".join(words), side, words, base_organ, words[: span.start] + words[span.stop :])


def _tokenize_name(text: str) -> list[str]:
    text = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    # Separated first, because the camel case rule would split GTVn into GT and Vn.
    text = re.sub(r"[PCGI]TV|PRV", r" \g<0> ", text)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text.replace("Œ", "Oe").replace("œ", "oe"))
    return re.findall(r"[^\W_]+|\+", text.casefold())


def _remove_fillers(tokens: Sequence[str]) -> list[str]:
    return [token for token in tokens if not vocabulary.FILLER.fullmatch(token)]


def _build_spelling_index() -> dict[str, str]:
    index = {}
    for key, organ in ORGANS.items():
        for name in filter(None, (key, organ.tg263_name, organ.totalsegmentator_name, *organ.spellings)):
            tokens = _tokenize_name(name)
            index["".join(tokens)] = index["".join(_remove_fillers(tokens))] = key
    return index


def _look_up_organ(tokens: Sequence[str]) -> str | None:
    """The key of the organ that `tokens` spell in any order, as `Cord_Spinal` does."""
    orders = permutations(tokens) if len(tokens) <= _MAX_PERMUTED_TOKENS else [tuple(tokens)]
    return next(filter(None, (_ORGAN_BY_SPELLING.get("".join(order).removesuffix("gland")) for order in orders)), None)


def _list_spans(token_count: int) -> list[slice]:
    """All contiguous spans, longest first."""
    return [
        slice(start, start + length)
        for length in range(token_count, 0, -1)
        for start in range(token_count - length + 1)
    ]


def _find_organ_span(tokens: Sequence[str]) -> tuple[str | None, slice]:
    """The organ with the longest spelling in `tokens`, ignoring a numeric suffix, and the span of that spelling."""
    matches = []
    for span in _list_spans(len(tokens)):
        *leading, last = tokens[span]
        if (stem := last.rstrip("0123456789")) and (organ := _look_up_organ([*leading, stem])):
            matches.append((organ, span))
    # "External" and "body" also qualify other organs, as in "External carotid" and "Body of pancreas".
    return min(matches, key=lambda match: match[0] == "body", default=(None, slice(0, 0)))


def _has_sides(organ: str | None) -> bool:
    return organ is not None and ORGANS[organ].laterality != "unpaired"


def _split_attached_side(tokens: list[str]) -> list[str]:
    """Separate the side in `PAROTIDL`, `ltparotid` and `LOPTIC NERVE`."""
    if _look_up_organ(tokens) or any(token in vocabulary.SIDE_TOKENS for token in tokens):
        return tokens
    joined = "".join(tokens)
    for token in _ALL_SIDE_TOKENS:
        for remainder in (joined.removeprefix(token), joined.removesuffix(token)):
            if token not in ("i", "e") and _has_sides(_look_up_organ([remainder])):
                return [remainder, token]
    return tokens


def _find_side_tokens(tokens: Sequence[str], text: str) -> dict[int, str]:
    """The sides that `tokens` state, by token index."""
    organ, span = _find_organ_span(tokens)
    sides = {
        index: vocabulary.SIDE_TOKENS[token]
        for index, token in enumerate(tokens)
        if token in vocabulary.SIDE_TOKENS and (_has_sides(organ) or not _is_lumbar_level(tokens[index : index + 2]))
    }
    for index, token in enumerate(tokens):
        if token not in vocabulary.AMBIGUOUS_SIDE_TOKENS or span.start <= index < span.stop:
            continue
        # "Lung L+RT" is a union, whereas "Lung_L RT" is the left lung.
        is_union = "+" in tokens[max(0, index - 1) : index + 2]
        if is_union or (not sides and _is_side_in_context(tokens, index, organ, span, text)):
            sides[index] = vocabulary.AMBIGUOUS_SIDE_TOKENS[token]
    return sides


def _is_lumbar_level(token_pair: Sequence[str]) -> bool:
    return bool(re.fullmatch(r"l [1-5]", " ".join(token_pair)))


def _is_side_in_context(tokens: Sequence[str], index: int, organ: str | None, span: slice, text: str) -> bool:
    """Whether the ambiguous token at `index` is a side. `span` holds the spelling of `organ`."""
    token, is_last = tokens[index], index == len(tokens) - 1
    if index > 0 and tokens[index - 1] in vocabulary.TIME_TOKENS:
        return False
    if token == "rt" and "Rt" in text:
        return True
    if _has_sides(organ) and index in (span.start - 1, span.stop):
        if token not in vocabulary.PROSE_TOKENS or is_last or (index == 0 and span.stop == len(tokens)):
            return True
        return token != "sin" and bool(vocabulary.PLANNING_OPERATION.fullmatch(tokens[index + 1]))
    if organ or len(token) == 1 or any(map(vocabulary.TARGET.fullmatch, tokens)):
        return False
    if token == "rt":
        return (index == 0 or is_last) and (text.isupper() or text.islower())
    return is_last


_ORGAN_BY_SPELLING = _build_spelling_index()
_APPROXIMATE_SPELLINGS = frozenset(
    spelling.removeprefix(APPROXIMATE_PREFIX)
    for organ in ORGANS.values()
    for spelling in organ.spellings
    if spelling.startswith(APPROXIMATE_PREFIX)
)
