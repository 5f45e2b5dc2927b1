from dataclasses import fields

import pytest

from bayesqa.core import schema
from bayesqa.core.check_result import CheckedContour
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid
from bayesqa.core.result import DoseFigures, Finding, StructureScore
from bayesqa.core.structure import Structure
from bayesqa.evaluation.evaluator import EvaluationOptions
from bayesqa.evaluation.scores import CaseScores
from bayesqa.output.batch_item import format_structures
from bayesqa.training.checkpoint import TrainingProgress
from bayesqa.training.options import TrainingOptions


@pytest.mark.parametrize(
    ("dataclass_type", "type_schema"),
    [
        (Grid, schema.GRID),
        (Structure, schema.STRUCTURE),
        (Contour, schema.CONTOUR),
        (StructureScore, schema.STRUCTURE_SCORE),
        (Finding, schema.FINDING),
        (CheckedContour, schema.CHECKED_CONTOUR),
        (DoseFigures, schema.DOSE_FIGURES),
        (TrainingOptions, schema.TRAINING_OPTIONS),
        (TrainingProgress, schema.TRAINING_PROGRESS),
        (EvaluationOptions, schema.EVALUATION_OPTIONS),
        (CaseScores, schema.CASE_SCORES),
    ],
)
def test_schema_covers_every_field(dataclass_type, type_schema):
    assert sorted(type_schema.attributes.values()) == sorted(field.name for field in fields(dataclass_type))


def test_renamed_attribute_keeps_its_key():
    structure = Structure("prostate", 1, (1, 2, 3))
    content = {"name": "prostate", "label": 1, "colour": [1, 2, 3]}
    assert schema.STRUCTURE.from_json(Structure, content) == structure
    assert schema.STRUCTURE.to_json(structure)["colour"] == (1, 2, 3)


def test_hashed_structure_text_is_that_of_format_1():
    structure = Structure("lens", 1, (1, 2, 3), side="left")
    expected = "Structure(name='lens', label=1, colour=(1, 2, 3), code=None, meaning=None, side='left')"
    assert format_structures((structure,)) == f"({expected},)"
    assert format_structures((structure, structure)) == f"({expected}, {expected})"
