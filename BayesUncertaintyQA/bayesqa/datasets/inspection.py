"""Infer the structures and the modality of a data set that does not declare them."""

from collections.abc import Sequence
from contextlib import suppress

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.structure import Structure
from bayesqa.datasets.case import DatasetCase
from bayesqa.imaging.dataset_description import DatasetDescription
from bayesqa.imaging.modality import get_modality
from bayesqa.terminology.matching import format_unnamed_label, match_structures
from bayesqa.terminology.organ_table import ORGANS
from bayesqa.terminology.parser import parse_name
from bayesqa.terminology.structures import create_structure

_MODALITY_VOTES = 3


def find_structures(cases: Sequence[DatasetCase], description: DatasetDescription) -> tuple[Structure, ...]:
    """Return the declared structures, or else all that occur in `cases`, with spellings of one organ merged."""
    labels = {name: values[0] if len(values) == 1 else None for name, values in description.values.items()}
    if not labels:
        spellings: dict[tuple[str, str | None], str] = {}
        for case in cases:
            with suppress(InputError):  # `validate_cases` reports it.
                for contour in (contour for contour in case.read_contours() if not contour.is_empty):
                    parsed = parse_name(name := _get_organ_name(contour))
                    labels.setdefault(spellings.setdefault((parsed.organ, parsed.side), name), contour.label)
    if None in labels.values() or len(set(labels.values())) < len(labels):
        names = sorted(
            labels, key=lambda name: (name != format_unnamed_label(labels[name] or 0), labels[name] or 0, name)
        )
        fixed_labels = {name: label for name in names if name == format_unnamed_label(label := labels[name] or 0)}
        unused_labels = (label for label in range(1, len(names) + 1) if label not in fixed_labels.values())
        labels = {name: fixed_labels.get(name) or next(unused_labels) for name in names}
    return tuple(sorted((create_structure(name, label or 0) for name, label in labels.items()), key=lambda s: s.label))


def select_structures(structures: Sequence[Structure], names: Sequence[str]) -> tuple[Structure, ...]:
    selected = match_structures([create_structure(name, 0) for name in names], structures).select_matched(structures)
    if missing := [name for name, structure in zip(names, selected, strict=True) if structure is None]:
        raise InputError(
            f"The data set has no structure {', '.join(missing)}. "
            f"Choose from: {', '.join(structure.name for structure in structures)}."
        )
    return tuple(structure for structure in structures if structure in selected)


def find_modality(cases: Sequence[DatasetCase]) -> str:
    votes = []
    for case in cases:
        with suppress(InputError):
            votes.append(get_modality(case.read_scan_and_contours()[0]))
        if len(votes) == _MODALITY_VOTES:
            break
    return "CT" if votes.count("CT") > len(votes) / 2 else "MR"


def _get_organ_name(contour: Contour) -> str:
    """A segment may still be called Segment_1, with the organ only in its terminology."""
    parsed = parse_name(contour.name)
    organ = next((key for key, organ in ORGANS.items() if organ.code and organ.code == contour.code), None)
    if organ is None or parsed.is_derived or (parsed.organ in ORGANS and (parsed.side or not contour.side)):
        return contour.name
    return "_".join(filter(None, (organ, contour.side or parsed.side)))
