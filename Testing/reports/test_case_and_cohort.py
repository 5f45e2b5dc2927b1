import re
from dataclasses import replace

import numpy as np

from bayesqa.core.check_result import CheckedContour
from bayesqa.core.contour import Contour
from bayesqa.core.geometry import Grid, resample_array
from bayesqa.core.result import DoseFigures
from bayesqa.core.scan import Scan
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output.worklist import WorklistEntry
from bayesqa.reports.cohort import write_cohort_report
from bayesqa.reports.slices import render_slice
from small_results import CARD, convert_to_check_result, create_small_result, write_scan

MARKUP = "<b>a</b> & 'b'"


def render_page(directory):
    return (directory / "report.html").read_text("utf-8")


def test_report_is_self_contained_and_escapes_names(tmp_path):
    card = replace(CARD, name=MARKUP, structures=(replace(CARD.structures[0], name=MARKUP), CARD.structures[1]))
    text = render_page(create_small_result(read_scan(write_scan(tmp_path / "a.nii.gz")), card).save(tmp_path / "out"))
    assert "<b>" not in text
    assert "&lt;b&gt;a" in text
    assert card.notice in text
    assert re.findall(r'(?:src|href)="([^,"]*)', text) == ["data:image/jpeg;base64"] * 7


def test_patient_name_requires_identify_option(tmp_path):
    header = {"PatientName": "Phantom^Synthetic", "PatientID": "ID-4711"}
    result = create_small_result(replace(read_scan(write_scan(tmp_path / "a.nii.gz")), header=header))
    for path in result.save(tmp_path / "plain").iterdir():
        assert not re.search(b"Phantom|ID-4711", path.read_bytes())
    assert "Phantom Synthetic, ID-4711" in render_page(result.save(tmp_path / "named", identify=True))


def test_check_report_lists_contours_and_agreement(tmp_path):
    result = create_small_result(read_scan(write_scan(tmp_path / "a.nii.gz")))
    checked = (
        CheckedContour("PROSTATE", "model", "prostate", 0.8),
        CheckedContour("Rectum", "rules", None, 0.1, ("skipped slice",)),
        CheckedContour("bladder", "missing", "bladder", 0, ("missing",)),
        CheckedContour("Femur_L", "rules", None, 90),
        CheckedContour("Bulb", "empty", None, 0),
    )
    segments = tuple(replace(contour, name=row.name) for contour, row in zip(result.contours(), checked, strict=False))
    doses, findings = (DoseFigures("prostate", "current", 61.2, 63.4),), (replace(result.findings[0], dose_gy=62),)
    text = render_page(
        convert_to_check_result(result, checked=checked, segments=segments, doses=doses, findings=findings).save(
            tmp_path / "out"
        )
    )
    in_order = ["1 of 5 checked by the model", "Agreement", "Rectum", "skipped slice", "bladder", "PROSTATE"]
    in_order += ["Femur_L", "by rules only", "Bulb", "empty", "1. PROSTATE", "highest dose first", "62.0", "63.4"]
    assert re.search(".*".join(in_order), text, re.DOTALL)
    assert "Predicted Dice" not in text


def test_cohort_links_escape_case_names(tmp_path):
    entries = [
        WorklistEntry("a #1", tmp_path / "a #1", "to review", dice=0.7),
        WorklistEntry("b", tmp_path, "refused", reasons=(MARKUP,)),
    ]
    write_cohort_report(tmp_path / "report.html", entries, CARD)
    assert 'href="./a%20%231/report.html"' in render_page(tmp_path)
    assert "<b>" not in render_page(tmp_path)


def test_slice_uses_radiological_orientation():
    grid = Grid((21, 21, 5), (1, 1, 2), (-10, -10, -4))
    left_front = np.zeros(grid.shape, np.float32)
    left_front[:, 2:8, 13:19] = 1
    stored = Grid((5, 21, 21), (2, 1, 1), (10, 10, 4), (0, -1, 0, 0, 0, -1, -1, 0, 0))
    outline = Contour("box", left_front > 0, grid, color=(255, 0, 0))
    scan = Scan(resample_array(left_front, grid, stored), stored)
    picture = np.asarray(render_slice(scan, (0, 0, 0), 20, outlines=[outline], pixels=210)).astype(int)
    np.testing.assert_allclose(np.argwhere(picture[..., 1] > 200).mean(0), (49.5, 159.5), atol=1)
    red = np.argwhere(picture[..., 0] - picture[..., 1] > 150)
    np.testing.assert_allclose([red.min(0), red.max(0)], [(20, 130), (79, 189)], atol=2)
