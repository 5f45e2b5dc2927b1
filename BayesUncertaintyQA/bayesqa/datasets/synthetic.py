"""Small synthetic data sets of ellipsoids in a cylinder, in each supported layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.core.storage import write_json
from bayesqa.core.tables import write_table
from bayesqa.terminology.parser import parse_name

_GRID = Grid((48, 48, 16), (1.5, 1.5, 3.0), (-35.0, -35.0, -22.0))
_LEVELS = {"MR": (20, 200, 130), "CT": (-1000, 0, 90)}  # Air, body, and the first organ's contrast.


def draw_case(organs: Sequence[str], modality: str, seed: int | Sequence[int]) -> tuple[Scan, np.ndarray]:
    """Return a scan and its label map. Each organ has its own y position and intensity, and lies on its side."""
    rng = np.random.default_rng(seed)
    x, y, z = np.moveaxis(_GRID.index_to_physical(np.moveaxis(np.indices(_GRID.shape), 0, -1)), -1, 0)
    air, body, contrast = _LEVELS[modality]
    voxels = np.where(np.hypot(x, y) < 34, body + 200 * ndimage.gaussian_filter(rng.normal(size=x.shape), 1.5), air)
    classes = np.zeros(_GRID.shape, np.uint8)
    parsed = [parse_name(organ) for organ in organs]
    rows = list(dict.fromkeys(name.organ for name in parsed))
    for index, name in enumerate(parsed, 1):
        row = rows.index(name.organ)
        lateral_offset_mm = {"left": 14, "right": -14}.get(name.side or "", 0)
        center = np.array([lateral_offset_mm, 48 * ((row + 0.5) / len(rows) - 0.5), 0]) + rng.uniform(-1.5, 1.5, 3)
        radii = np.array([12, min(12, 20 / len(rows)), 12]) * rng.uniform(0.8, 1.05, 3)
        inside = sum(((at - c) / r) ** 2 for at, c, r in zip((x, y, z), center, radii, strict=True)) < 1
        classes[inside] = index
        voxels[inside] += contrast * (1 + row / 2)
    return Scan((voxels + rng.normal(0, 5, x.shape)).astype(np.int16), _GRID), classes


def write_synthetic_dataset(
    folder: Path,
    cases: int = 6,
    layout: str = "nnunet",
    organs: Sequence[str] = ("prostate",),
    modality: str = "MR",
    splits: Sequence[str] | None = None,
    sites: Sequence[str] | None = None,
    seed: int = 0,
) -> Path:
    """Write a synthetic data set.

    Args:
        folder: The output directory.
        cases: The number of cases.
        layout: "nnunet", "paired", "slicer" or "pddca".
        organs: The structure names, which get the labels 1, 2 and so on.
        modality: "MR" or "CT".
        splits: One split for each case, written to `cases.csv`.
        sites: One site for each case, written to `cases.csv`.
        seed: The random seed.

    Returns:
        `folder`.
    """

    def write_image(array: np.ndarray, path: str, header: dict[str, str] | None = None) -> None:
        image = _GRID.create_image(array)
        for key, value in (header or {}).items():
            image.SetMetaData(key, value)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(image, folder / path, useCompression=True)

    labels = {organ: index for index, organ in enumerate(organs, 1)}
    names = [f"synthetic_{number:02}" for number in range(cases)]
    for number, name in enumerate(names):
        scan, classes = draw_case(organs, modality, (seed, number))
        if layout == "pddca":
            write_image(scan.voxels, f"{name}/img.nrrd")
            for organ, index in labels.items():
                write_image(classes == index, f"{name}/structures/{organ}.nrrd")
        elif layout == "slicer":
            header = {
                f"Segment{index - 1}_{key}": str(value)
                for organ, index in labels.items()
                for key, value in {"ID": f"Segment_{index}", "Name": organ, "LabelValue": index, "Layer": 0}.items()
            }
            write_image(scan.voxels, f"{name}.nrrd")
            write_image(classes, f"{name}.seg.nrrd", header)
        else:
            part, channel = {"nnunet": ("Tr", "_0000"), "paired": ("", "")}[layout]
            write_image(scan.voxels, f"images{part}/{name}{channel}.nii.gz")
            write_image(classes, f"labels{part}/{name}.nii.gz")
    if layout == "nnunet":
        write_json(folder / "dataset.json", {"channel_names": {"0": modality}, "labels": {"background": 0, **labels}})
    if splits or sites:
        rows = zip(names, splits or [""] * cases, sites or [""] * cases, strict=True)
        write_table(folder / "cases.csv", [{"case": name, "split": split, "site": site} for name, split, site in rows])
    return folder
