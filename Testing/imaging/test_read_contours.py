import struct
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa import InputError
from bayesqa.imaging.read_contours import read_contours
from shapes import GRID, create_ball, create_ct

FIRST, SECOND, OVERLAPPING = create_ball((-20, 0, 0), 10), create_ball((20, 0, 0), 10), create_ball((15, 0, 0), 12)
LABELS = (FIRST + 7 * SECOND).astype(np.uint8)


def write_image(path, values, grid=GRID, **header):
    image = grid.create_image(values)
    for key, value in header.items():
        image.SetMetaData(key, value)
    sitk.WriteImage(image, path)
    return path


def get_masks(contours):
    return [contour.resample_to(GRID) for contour in contours]


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_label_map_gives_one_contour_per_label(tmp_path, dtype):
    contours = read_contours(
        write_image(tmp_path / "a.nii.gz", LABELS.astype(dtype)), create_ct(), labels={7: "Bladder"}
    )
    assert [(contour.name, contour.label) for contour in contours] == [("label 1", 1), ("Bladder", 7)]
    assert np.array_equal(get_masks(contours), [FIRST, SECOND])


def test_nifti_extension_names_take_precedence(tmp_path):
    content = bytearray(write_image(tmp_path / "a.nii", LABELS).read_bytes())
    table = b'<Label Key="1" Red="1.0"><![CDATA[spleen]]></Label>\n<Label Key="7" Red="0">prostate</Label>'.ljust(120)
    struct.pack_into("<f", content, 108, 352 + 128)
    content[348:352] = b"\1\0\0\0" + struct.pack("<2i", 128, 0) + table
    (tmp_path / "a.nii").write_bytes(content)
    contours = read_contours(tmp_path / "a.nii", labels={1: "prostate"})
    assert [contour.name for contour in contours] == ["spleen", "prostate"]
    assert np.array_equal(get_masks(contours), [FIRST, SECOND])


def test_seg_nrrd_preserves_overlap_and_terminology(tmp_path):
    entry = "list~SCT^123037004^Anatomical Structure~SCT^45289007^Parotid gland~SCT^7771000^Left~codes~^^~^^"
    header = {"Segment1_Tags": f"Segmentation.Status:inprogress|TerminologyEntry:{entry}|", "Segment1_Color": "1 0.2 0"}
    for index, (name, layer, label) in enumerate([("Ä", 0, 1), ("B", 0, 7), ("C", 1, 1), ("C", 1, 2)]):
        header |= {
            f"Segment{index}_{k}": str(v) for k, v in {"Name": name, "Layer": layer, "LabelValue": label}.items()
        }
    contours = read_contours(write_image(tmp_path / "a.seg.nrrd", np.stack([LABELS, OVERLAPPING], -1), **header))
    assert [contour.name for contour in contours] == ["Ä", "B", "C (3)", "C (4)"]
    assert (contours[1].code, contours[1].side, contours[1].color) == ("45289007", "left", (255, 51, 0))
    assert np.array_equal(get_masks(contours), [FIRST, SECOND, OVERLAPPING, np.zeros_like(FIRST)])


def test_mask_directory_uses_file_names(tmp_path):
    write_image(tmp_path / "Parotid_L.nrrd", SECOND * np.uint8(255))
    write_image(tmp_path / "Empty.nii.gz", LABELS * 0)
    (tmp_path / "._Parotid_L.nrrd").write_text("what macOS leaves")
    empty, parotid = read_contours(tmp_path, create_ct())
    assert (empty.name, empty.is_empty, parotid.name) == ("Empty", True, "Parotid_L")
    assert np.array_equal(parotid.resample_to(GRID), SECOND)


def test_single_mask_uses_organ_file_name(tmp_path):
    assert [c.name for c in read_contours(write_image(tmp_path / "Parotid-Lt.nrrd", FIRST))] == ["Parotid-Lt"]
    assert [c.name for c in read_contours(write_image(tmp_path / "mandible.nrrd", LABELS))] == ["label 1", "label 7"]


@pytest.mark.parametrize("values", [create_ct().voxels, FIRST * np.float32(0.7)], ids=["scan", "probabilities"])
def test_non_label_image_is_rejected(tmp_path, values):
    with pytest.raises(InputError, match="not a label map"):
        read_contours(write_image(tmp_path / "a.nii.gz", values))


@pytest.mark.parametrize("height", [900, 7.5], ids=["far away", "touching"])
def test_misaligned_contours_are_rejected(tmp_path, height):
    moved = replace(GRID, origin=(*GRID.origin[:2], height))
    with pytest.raises(InputError, match="mostly outside"):
        read_contours(write_image(tmp_path / "a.nii.gz", create_ball((0, 0, 0), 15), moved), create_ct())


@pytest.mark.parametrize("directory", [".", "labelsTr", "fold_0/validation"])
def test_nnunet_label_map_is_named_by_its_dataset_json(tmp_path, directory):
    (tmp_path / directory).mkdir(parents=True, exist_ok=True)
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "mandible": 1, "brainstem": 7}}')
    contours = read_contours(write_image(tmp_path / directory / "case_1.nii.gz", LABELS), labels={1: "brainstem"})
    assert [contour.name for contour in contours] == ["mandible", "brainstem"]
    assert np.array_equal(get_masks(contours), [FIRST, SECOND])
