"""The shipped 19-organ model on a real validation scan."""

from dataclasses import replace

import pytest
import SimpleITK as sitk

import bayesqa
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.read_contours import read_contours
from bayesqa.imaging.read_scan import read_scan
from bayesqa.metrics.overlap import compute_dice
from bayesqa.terminology.matching import match_structures

ORBITAL_ORGANS = ("eye", "lens", "optic_nerve", "lacrimal")


@pytest.fixture(scope="module")
def case_directory(data):
    return data / "head-neck-oars/0522c0629"


@pytest.fixture(scope="module")
def model():
    return bayesqa.load_model("head-neck-ct")


def test_all_organs_are_found_on_their_side_in_another_voxel_order(case_directory, model):
    image = sitk.DICOMOrient(sitk.ReadImage(case_directory / "img.nii.gz"), "IRA")
    result = bayesqa.segment(Scan(sitk.GetArrayFromImage(image), Grid.from_image(image)), model, samples=1)
    references = read_contours(case_directory / "structures")
    indices = match_structures(model.card.structures, references).indices
    contours = {contour.name: contour for contour in result.contours()}
    for contour, index in zip(contours.values(), indices, strict=True):
        assert compute_dice(*(each.resample_to(result.grid) for each in (contour, references[index]))) > 0.5
    assert [structure.label for structure in model.card.structures] == list(range(1, 20))
    for inner, outer in (("lens_left", "eye_left"), ("spinal_cord", "spinal_canal")):
        assert contours[outer].resample_to(contours[inner].grid)[contours[inner].mask].all()
    assert {s.name for s in result.structures if s.visibility != "inside"} == {"spinal_cord", "spinal_canal"}


def test_organs_above_the_scan_are_outside_and_need_no_review(case_directory, model):
    scan = read_scan(case_directory / "img.nii.gz")
    (mandible,) = read_contours(case_directory / "structures/Mandible.nii.gz")
    box = (slice(0, scan.grid.get_overlap_slices(mandible.grid)[0].stop - 2), *map(slice, (0, 0), scan.grid.shape[1:]))
    result = bayesqa.segment(replace(scan, voxels=scan.voxels[box], grid=scan.grid.crop_to_box(box)), model, samples=1)
    orbital = [score for score in result.structures if score.name.startswith(ORBITAL_ORGANS)]
    assert [(score.visibility, score.volume_ml, score.needs_review) for score in orbital] == [("outside", 0, False)] * 8
    assert result.structures[1].volume_ml == pytest.approx(mandible.volume_ml, rel=0.2)


@pytest.mark.parametrize(
    ("case", "gap_slices", "samples"), [("0522c0331", 1, 1), ("0522c0331", 0, None), ("TCGA-CV-7243", 3, None)]
)
def test_orbital_organs_are_not_invented_just_below_the_eyes(data, model, case, gap_slices, samples):
    directory = data / "head-neck-oars" / case
    scan = read_scan(directory / "img.nii.gz")
    orbits = [each.grid for each in read_contours(directory / "structures") if each.name.startswith(("Orbit", "Optic"))]
    slice_count = scan.grid.get_overlap_slices(*orbits)[0].start - gap_slices
    truncated = replace(scan, voxels=scan.voxels[:slice_count], grid=scan.grid.crop_to_slices(0, slice_count))
    scores = bayesqa.segment(truncated, model, samples=samples).structures
    assert {score.visibility for score in scores if score.name.startswith(ORBITAL_ORGANS)} == {"outside"}
