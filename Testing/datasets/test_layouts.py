import json

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa.core.contour import masks_to_label_map
from bayesqa.core.errors import InputError
from bayesqa.datasets.dataset import read_dataset
from bayesqa.datasets.synthetic import draw_case, write_synthetic_dataset
from bayesqa.terminology.structures import create_structure

ORGANS = ("BrainStem", "Parotid_L", "Parotid_R")


def write(directory, files):
    """Small files by name: a label map where the name ends in an asterisk, else a scan."""
    scan, classes = draw_case(["prostate"], "MR", 0)
    for name in files:
        path = directory / name.rstrip("*")
        path.parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(scan.grid.create_image(classes if name.endswith("*") else scan.voxels), path)
    return directory


def rewrite(path, change):
    image = sitk.ReadImage(path)
    changed = sitk.GetImageFromArray(change(sitk.GetArrayFromImage(image)))
    changed.CopyInformation(image)
    sitk.WriteImage(changed, path)


@pytest.mark.parametrize("layout", ["nnunet", "paired", "slicer", "pddca"])
@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_every_layout_gives_the_same_cases(tmp_path, layout, modality):
    dataset = read_dataset(write_synthetic_dataset(tmp_path, 2, layout, ORGANS, modality))
    assert dataset.modality == modality
    assert [case.name for case in dataset.cases] == ["synthetic_00", "synthetic_01"]
    assert [s.name for s in dataset.structures] == (list(ORGANS), ["label 1", "label 2", "label 3"])[layout == "paired"]
    scan, contours = dataset.load_case(dataset.cases[1])
    drawn, classes = draw_case(ORGANS, modality, (0, 1))
    assert np.array_equal(scan.voxels, drawn.voxels)
    assert np.array_equal(masks_to_label_map(contours, scan.grid), classes)


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("Case00.mhd Case00_segmentation.mhd* Case01.mhd Case01_segmentation.mhd*", "Case00 Case01"),
        ("Images/a_0000.nii Images/a_0001.nii Masks/a_0000.nii* Masks/a_0001.nii*", "a_0000 a_0001"),
        ("imagesTr/a_0000.nii imagesTr/a_0001.nii labelsTr/a.nii* imagesTs/b_0000.nii", "a"),
        ("scans/volume-1.nii scans/._volume-1.nii labels/segmentation-1.nrrd*", "volume-1"),
        ("p1/t2.nii p1/mask.nii* p2/7_T2_axial.nrrd p2/Segmentation.nrrd*", "p1 p2"),
        ("part1/a/img.nrrd part1/a/structures/x.nrrd* part2/a/img.nrrd part2/a/structures/x.nrrd*", "part1_a part2_a"),
        ("images/a.nii labels/a/prostate.nii*", "a"),
    ],
)
def test_files_are_paired_across_naming_conventions(tmp_path, files, names):
    dataset = read_dataset(write(tmp_path, files.split()))
    dataset.validate_cases()
    assert [case.name for case in dataset.cases] == names.split()


def test_a_decathlon_directory_may_join_labels(tmp_path):
    scan, classes = draw_case(["PZ", "TZ"], "MR", 0)
    write(tmp_path, ["imagesTr/p_00.nii.gz", "labelsTr/p_00.nii.gz*"])
    sitk.WriteImage(scan.grid.create_image(scan.voxels), tmp_path / "imagesTr/p_00.nii.gz")
    sitk.WriteImage(scan.grid.create_image(classes), tmp_path / "labelsTr/p_00.nii.gz")
    labels = {"0": "background", "1": "prostate", "2": "prostate"}
    description = {"modality": {"0": "T2"}, "labels": labels, "licence": "CC-BY-SA 4.0"}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    dataset = read_dataset(tmp_path)
    loaded, [gland] = dataset.load_case(dataset.cases[0])
    assert np.array_equal(loaded.voxels, scan.voxels)
    assert np.array_equal(gland.resample_to(scan.grid), classes > 0)
    assert dataset.terms == "CC-BY-SA 4.0"


def test_spellings_merge_and_missing_mask_is_unlabeled(tmp_path):
    write_synthetic_dataset(tmp_path, 2, "pddca", ORGANS, "CT")
    masks = tmp_path / "synthetic_01/structures"
    (masks / "Parotid_L.nrrd").rename(masks / "lt parotid.nrrd")
    (masks / "BrainStem.nrrd").unlink()
    dataset = read_dataset(tmp_path)
    assert [contour and contour.name for contour in dataset.load_case(dataset.cases[1])[1]] == [None, *ORGANS[1:]]


def test_structure_subset_is_selectable(tmp_path):
    write_synthetic_dataset(tmp_path, 1, "pddca", ("Chiasm", *ORGANS), "CT")
    dataset = read_dataset(tmp_path, structures=["brainstem", "parotid_right"])
    assert [contour.name for contour in dataset.load_case(dataset.cases[0])[1]] == ["BrainStem", "Parotid_R"]
    with pytest.raises(InputError, match=r"no structure mandible\. Choose from: BrainStem, Chiasm"):
        read_dataset(tmp_path, structures=["mandible"])


def test_dataset_maps_to_model_structures(tmp_path):
    dataset = read_dataset(write_synthetic_dataset(tmp_path, 1, "nnunet", ORGANS, "CT"))
    model_structures = [
        create_structure(name, label) for label, name in enumerate(["parotid_right", "mandible", "brainstem"], 1)
    ]
    scan, (right, mandible, brainstem) = dataset.map_to_structures(model_structures).load_case(dataset.cases[0])
    classes = draw_case(ORGANS, "CT", (0, 0))[1]
    assert mandible is None
    assert np.array_equal(right.resample_to(scan.grid), classes == 3)
    assert np.array_equal(brainstem.resample_to(scan.grid), classes == 1)
    assert not dataset.is_within(model_structures)
    assert dataset.is_within([*model_structures, create_structure("parotid_left", 4)])
    with pytest.raises(InputError, match="The model contours prostate"):
        dataset.map_to_structures([create_structure("prostate", 1)])


def test_single_unnamed_mask_matches_single_structure(tmp_path):
    write_synthetic_dataset(tmp_path, 1, "paired")
    rewrite(tmp_path / "labels/synthetic_00.nii.gz", lambda labels: labels * 255)
    dataset = read_dataset(tmp_path).map_to_structures([create_structure("prostate", 1)])
    assert dataset.load_case(dataset.cases[0])[1][0].name == "prostate"


def test_validation_reports_all_problems(tmp_path):
    write_synthetic_dataset(tmp_path, 7)
    labels = sorted((tmp_path / "labelsTr").iterdir())
    labels[0].unlink()
    labels[1].write_bytes(labels[1].read_bytes()[:150])
    rewrite(labels[2], lambda values: values * 7)
    rewrite(labels[3], np.zeros_like)
    sitk.WriteImage(sitk.GetImageFromArray(sitk.GetArrayFromImage(sitk.ReadImage(labels[4]))), labels[4])
    (tmp_path / "imagesTr/synthetic_05_0000.nii.gz").unlink()
    seen = []
    with pytest.raises(InputError, match="6 problems") as refusal:
        read_dataset(tmp_path).validate_cases(lambda case, scan, contours: seen.append(case.name))
    causes = ["no contours of that name", "damaged", "value 7", "no contour of prostate", "geometry", "no scan"]
    for number, cause in enumerate(causes):
        assert any(f"synthetic_0{number}" in line and cause in line for line in str(refusal.value).splitlines())
    assert seen == ["synthetic_06"]


def test_modality_mismatch_is_reported(tmp_path):
    write_synthetic_dataset(tmp_path, 4, "paired")
    write_synthetic_dataset(tmp_path, 1, "paired", modality="CT")
    with pytest.raises(InputError, match="synthetic_00: The scan looks like CT"):
        read_dataset(tmp_path).validate_cases()


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Put scans in images/"):
        read_dataset(tmp_path)


def test_real_datasets_match_case_lists(data):
    dataset = read_dataset(data / "head-neck-ct")
    assert [len(dataset.get_split(split)) for split in ("train", "val", "test")] == [164, 16, 18]
    assert [contour is None for contour in dataset.load_case(dataset.cases[2])[1]] == [False, True, False, False]
    assert {case.site for case in read_dataset(data / "prostate-mr").cases} == {"BIDMC", "HK", "RUNMC", "UCL"}


def test_structure_without_training_case_requires_parent_model(tmp_path):
    write_synthetic_dataset(tmp_path, 2, "pddca", ORGANS, "CT", splits=["train", "val"])
    (tmp_path / "synthetic_00/structures/BrainStem.nrrd").unlink()
    dataset = read_dataset(tmp_path)
    dataset.map_to_structures(dataset.structures).validate_cases()
    with pytest.raises(InputError, match="No training case has BrainStem"):
        dataset.validate_cases()
