import numpy as np
import pydicom
import pytest

from bayesqa.checking.cases import list_cases
from bayesqa.imaging.dicom.common import create_instance, create_item, write_dataset

BEAMS_BY_GROUP = {1: (1, 2), 2: (3,)}


def create_beam_references(numbers):
    return [create_item(ReferencedBeamNumber=number) for number in numbers]


def write_plan(export, scan, group_count):
    groups = [
        create_item(FractionGroupNumber=number, ReferencedBeamSequence=create_beam_references(BEAMS_BY_GROUP[number]))
        for number in range(1, group_count + 1)
    ]
    plan = create_instance(scan, pydicom.uid.RTPlanStorage, "RTPLAN", FractionGroupSequence=groups)
    plan.SOPInstanceUID = "1.1"
    write_dataset(plan, export / "plan.dcm")


def write_doses(export, specifications):
    """Replace the dose by uniform ones, each (gray, DoseSummationType, options)."""
    template_path = (export / "rtdose.dcm").rename(export.parent / "template.dcm")
    for index, (gray, summation_type, options) in enumerate(specifications):
        dose = pydicom.dcmread(template_path)
        dose.SOPInstanceUID, dose.DoseSummationType = f"2.{index + 1}", summation_type
        dose.PixelData = np.full(dose.pixel_array.shape, round(gray / dose.DoseGridScaling), "<u2").tobytes()
        dose.ReferencedRTPlanSequence = [
            create_item(ReferencedSOPInstanceUID=uid) for uid in options.get("plans", ["1.1"])
        ]
        if "group" in options:
            beams = create_beam_references(options.get("beams", []))
            group = create_item(ReferencedFractionGroupNumber=options["group"], ReferencedBeamSequence=beams)
            dose.ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence = [group]
        dose.update(options.get("attributes", {}))
        dose.save_as(export / f"dose{index}.dcm")


FIRST_BEAM, SECOND_BEAM = (30, "BEAM", {"group": 1, "beams": [1]}), (40, "BEAM", {"group": 1, "beams": [2]})
SECOND_PLAN = (20, "PLAN", {"plans": ["1.2"]})


@pytest.mark.parametrize(
    ("group_count", "doses", "expected_gray"),
    [
        (1, [FIRST_BEAM], None),
        (1, [FIRST_BEAM, FIRST_BEAM], None),
        (1, [FIRST_BEAM, SECOND_BEAM], 70),
        (2, [FIRST_BEAM, SECOND_BEAM], None),
        (1, [(70, "FRACTION", {"group": 1})], 70),
        (1, [FIRST_BEAM, (70, "FRACTION", {"group": 1})], 70),
        (2, [(50, "FRACTION", {"group": 1})], None),
        (2, [(50, "FRACTION", {"group": 1}), (20, "FRACTION", {"group": 2})], 70),
        (1, [(2, "FRACTION_SESSION", {"group": 1})], None),
        (1, [(50, "PLAN", {}), SECOND_PLAN], None),
        (1, [(50, "PLAN", {}), SECOND_PLAN, (70, "MULTI_PLAN", {"plans": ["1.1", "1.2"]})], 70),
        (1, [(50, "PLAN", {}), SECOND_PLAN, (70, "MULTI_PLAN", {"plans": []})], 70),
        (1, [(70, "PLAN", {}), (77, "PLAN", {"attributes": {"DoseType": "EFFECTIVE"}})], 70),
        (1, [(1, "PLAN", {"attributes": {"DoseType": "ERROR"}})], None),
        (1, [(1, "PLAN", {"attributes": {"DoseUnits": "RELATIVE"}})], None),
        (1, [(70, "PLAN", {"attributes": {"DoseGridScaling": None}})], None),
        (1, [(70, "PLAN", {"attributes": {"PixelData": b"00"}})], None),
    ],
)
def test_only_plan_total_dose_is_used(export, scan, caplog, group_count, doses, expected_gray):
    write_plan(export, scan, group_count)
    write_doses(export, doses)
    cases = list_cases(export, None)
    if len(doses) == 1:
        cases += list_cases(export / "CT", export / "rtstruct.dcm", export / "dose0.dcm")
    for case in cases:
        caplog.clear()
        _, contours, dose = case.open()
        assert len(contours) == 3
        assert (dose and round(float(dose.sample_at([(0, 0, 0)])[0]), 3)) == expected_gray
    assert len(doses) > 1 or bool(expected_gray) != ("without a dose" in caplog.text)


def test_dose_with_uneven_frames_is_interpolated_at_their_positions(export, edit):
    dataset = pydicom.dcmread(export / "rtdose.dcm")
    offsets_mm = np.cumsum(np.repeat([0, 2, 5], [1, 11, 12]))
    pixels = np.broadcast_to(offsets_mm[:, None, None] * 500, dataset.pixel_array.shape).astype("<u2")
    edit(export / "rtdose.dcm", GridFrameOffsetVector=offsets_mm.tolist(), PixelData=pixels.tobytes())
    dose = list_cases(export, None)[0].open()[2]
    assert dose.sample_at([(0, 0, dataset.ImagePositionPatient[2] + z) for z in (5, 41)]) == pytest.approx(
        [5, 41], abs=1e-3
    )
