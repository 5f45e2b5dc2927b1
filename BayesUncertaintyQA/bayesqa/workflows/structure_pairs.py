"""Pairs the contours of two sets by structure, under names that are the same in every case and identify no patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bayesqa.core.contour import Contour
from bayesqa.core.structure import Structure
from bayesqa.evaluation.vendor_comparison import AMBIGUOUS, EMPTY_REFERENCE, EXCLUDED, NO_REFERENCE, NO_TEST
from bayesqa.terminology.matching import MatchCandidate, StoredAnswer, match_structures, normalize_name
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import create_structure
from bayesqa.workflows.redaction import Redactor, is_label_name, is_organ_name


@dataclass(frozen=True)
class StructurePairs:
    matched: dict[str, tuple[Contour, Contour]]
    """Test and reference contour by structure name. The reference is never empty."""
    unmatched: list[tuple[str, str]]
    """Structure name and reason."""


def create_structures(names: Sequence[str]) -> list[Structure]:
    """Label values are unrelated between two files, so each structure gets one that matches no contour."""
    return [create_structure(name, -1) for name in dict.fromkeys(names)]


@dataclass
class StructureMatcher:
    """Use one for all cases of a cohort: a structure that is not a known organ keeps its first spelling."""

    names: Mapping[str, str] = field(default_factory=dict)
    """The result of `load_known_names`."""
    _spellings: dict[str, str] = field(default_factory=dict)

    def get_canonical_name(self, name: str) -> str:
        key = parse_name(name).canonical_name
        return self._spellings.setdefault(key, key if is_organ_name(name) else name)

    def pair_structures(
        self, test: Sequence[Contour], reference: Sequence[Contour], redactor: Redactor
    ) -> StructurePairs:
        sets = (test, reference)
        candidates = [[self._create_candidate(contour, redactor) for contour in contours] for contours in sets]
        if len(test) == len(reference) == 1:
            # Two single masks are one structure even if a file does not name it, whatever their label values.
            named = [each for (each,) in candidates if not is_label_name(each.name)]
            if len(named) < 2:
                candidates = [named or candidates[1]] * 2
        names = [self._get_structure_name(each.name) for listed in candidates[::-1] for each in listed if each.name]
        structures = create_structures(names)
        tests, references = (self._match_set(structures, *each) for each in zip(sets, candidates, strict=True))
        matched, unmatched = {}, []
        for name in references | tests:
            test_contour, reference_contour = tests.get(name), references.get(name)
            if name not in references:
                unmatched.append((name, NO_REFERENCE))
            elif reference_contour is None or (name in tests and test_contour is None):
                unmatched.append((name, AMBIGUOUS))
            elif reference_contour.is_empty:
                unmatched.append((name, EMPTY_REFERENCE))
            elif test_contour is None:
                unmatched.append((name, NO_TEST))
            else:
                matched[name] = test_contour, reference_contour
        excluded = {
            redactor.redact_name(contour.name)
            for contours, listed in zip(sets, candidates, strict=True)
            for contour, candidate in zip(contours, listed, strict=True)
            if not candidate.name
        }
        return StructurePairs(matched, unmatched + [(name, EXCLUDED) for name in sorted(excluded)])

    def _create_candidate(self, contour: Contour, redactor: Redactor) -> MatchCandidate:
        """Its name is empty if the name map excludes `contour`."""
        redacted = redactor.redact_name(contour.name)
        for key in (normalize_name(contour.name), normalize_name(redacted)):
            if key in self.names and not isinstance(self.names[key], StoredAnswer):
                return MatchCandidate(self.names[key])
        return MatchCandidate(redacted, contour.code, contour.side)

    def _get_structure_name(self, contour_name: str) -> str:
        answer = None if is_organ_name(contour_name) else self.names.get(normalize_name(contour_name))
        return self.get_canonical_name(answer if answer and isinstance(answer, StoredAnswer) else contour_name)

    def _match_set(
        self, structures: Sequence[Structure], contours: Sequence[Contour], candidates: Sequence[MatchCandidate]
    ) -> dict[str, Contour | None]:
        """Each structure's contour, or None if several fit."""
        included = [index for index, candidate in enumerate(candidates) if candidate.name]
        answers = {key: value for key, value in self.names.items() if isinstance(value, StoredAnswer)}
        matching = match_structures(structures, [candidates[index] for index in included], answers)
        indices = {s.name: included[i] for s, i in zip(structures, matching.indices, strict=True) if i is not None}
        result: dict[str, Contour | None] = {question.structure: None for question in matching.questions}
        result |= {name: contours[index] for name, index in indices.items()}
        # A contour that lost to a better match, as Orbit_L does to Eye_L, remains under its own name.
        ambiguous_names = {name for question in matching.questions for name in question.options}
        for index in included:
            if index not in indices.values() and candidates[index].name not in ambiguous_names:
                result.setdefault(candidates[index].name, contours[index])
        return result
