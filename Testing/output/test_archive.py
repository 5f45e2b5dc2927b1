from dataclasses import replace

import numpy as np

from bayesqa.core.check_result import CheckedContour
from bayesqa.core.scan import Scan
from bayesqa.output.reopening import open_case
from small_results import GRID, convert_to_check_result, create_small_result


def test_second_opinions_reopen_with_result(tmp_path):
    scan = Scan(np.random.default_rng(0).integers(0, 900, GRID.shape).astype(np.int16), GRID)
    result = create_small_result(scan)
    expected = replace(result.contours()[1], name="Gland")
    checked = tuple(CheckedContour(each.name, "model", each.name, each.volume_ml) for each in result.segments)
    convert_to_check_result(result, checked=checked, opinions={"prostate": expected}).save(tmp_path / "result")
    reopened = open_case(tmp_path / "result", scan)
    assert list(reopened.result.opinions) == ["prostate"]
    assert np.array_equal(reopened.result.opinions["prostate"].resample_to(GRID), expected.resample_to(GRID))
    assert len(reopened.original) == len(result.contours())
