"""The rows of a check for structures that have no contour."""

from collections.abc import Sequence

from bayesqa.core.check_result import CheckedContour
from bayesqa.core.prediction import Prediction, Visibility
from bayesqa.core.structure import Structure
from bayesqa.qa.anatomy import AnatomyResult
from bayesqa.terminology.matching import Matching
from bayesqa.terminology.parser import parse_name


def list_absent_structures(
    model_structures: Sequence[Structure],
    matching: Matching,
    anatomy: AnatomyResult,
    rows: Sequence[CheckedContour],
    prediction: Prediction | None,
) -> list[CheckedContour]:
    """One within the scan needs review if the protocol expects it, or if the model had nothing at all to check.

    `matching` starts with `model_structures`, and `rows` are those of the given contours.
    """
    expected = {parse_name(name).canonical_name: name for name in (*anatomy.missing, *anatomy.outside)}
    modeled = {parse_name(structure.name).canonical_name: index for index, structure in enumerate(model_structures)}
    ambiguous = {question.structure for question in matching.questions}
    is_model_unused = not any(row.status == "model" for row in rows)
    absent = []
    for canonical_name in expected | modeled:
        index, is_expected = modeled.get(canonical_name), canonical_name in expected
        structure_name = canonical_name if index is None else model_structures[index].name
        if (
            index is not None
            and not is_expected
            and (matching.indices[index] is not None or structure_name in ambiguous)
        ):
            continue
        name = expected.get(canonical_name, structure_name)
        is_outside = name in anatomy.outside
        if prediction and index is not None:
            is_outside = prediction.structures[index].visibility is Visibility.OUTSIDE
        reasons = ("the protocol expects it",) if is_expected else ("no contour was given for it",) * is_model_unused
        absent.append(
            CheckedContour(name, "outside", structure_name, 0)
            if is_outside
            else CheckedContour(name, "missing", structure_name, 0, reasons)
        )
    return absent
