"""Discover the cases of a data set directory, in any supported layout."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from bayesqa.datasets.case import TEST, DatasetCase
from bayesqa.datasets.clinical_cases import find_exported_cases, find_reviewed_cases
from bayesqa.datasets.splits import parse_split
from bayesqa.imaging.files import get_image_extension, get_image_stem
from bayesqa.output.worklist import is_cohort

_IMAGE_WORDS = {"image", "images", "img", "imgs", "scan", "scans", "volume", "volumes", "ct", "mr", "mri", "t2"}
_LABEL_WORDS = {"label", "labels", "mask", "masks", "seg", "segs", "segmentation", "segmentations", "gt"}
_LABEL_WORDS |= {"structures", "contours", "rtstruct"}
_NNUNET_DIRECTORY = re.compile(r"(images|labels)(tr|ts|va|val)")

DiscoveredLayout = Iterator[DatasetCase | str]
"""Cases, and error messages for files that form no case."""


def find_cases(directory: Path) -> tuple[list[DatasetCase], list[str]]:
    """Return the cases, with unique names, and the error messages."""
    found = list(_search_directory(directory))
    if not any(isinstance(item, DatasetCase) for item in found):
        found = list(find_exported_cases(directory)) or found
    cases = [item for item in found if isinstance(item, DatasetCase)]
    counts = Counter(case.name.casefold() for case in cases)
    cases = [
        replace(case, name="_".join(dict.fromkeys([*case.image.parent.relative_to(directory).parts, case.name])))
        if counts[case.name.casefold()] > 1 and directory in case.image.parents
        else case
        for case in cases
    ]
    return cases, [item for item in found if isinstance(item, str)]


def _search_directory(directory: Path) -> DiscoveredLayout:
    if (directory / "result.json").is_file():
        yield f"{directory.name}: it is a model's result. Review it, then give its cohort directory."
        return
    entries = _list_entries(directory)
    directories = [entry for entry in entries if entry.is_dir()]
    scans = [entry for entry in entries if get_image_extension(entry) and not _is_labels(entry)]
    labels = [entry for entry in entries if _is_labels(entry)]
    if parts := _pair_directories(directories):
        for part, (images, masks) in parts.items():
            split = {"tr": "", "ts": TEST}.get(part, parse_split(part)[0])
            for item in _pair_files(_list_entries(images), _list_entries(masks), needs_labels=split != TEST):
                yield replace(item, split=split) if isinstance(item, DatasetCase) else item
    elif is_cohort(directory):
        yield from find_reviewed_cases(directory)
    elif len(scans) == 1 and len(labels) == 1:
        yield DatasetCase(directory.name, scans[0], labels[0])
    elif (
        len(scans) == 1
        and len(labels) > 1
        and not any(_get_pairing_key(scans[0]) != _get_pairing_key(path) for path in labels)
    ):
        yield f"{directory.name}: it holds {_format_paths(labels)}. Keep one label file for each scan."
    elif scans:
        has_label_directory = (
            len(labels) == 1 and labels[0].is_dir() and len(scans) > 1 and labels[0].name != "structures"
        )
        for item in _pair_files(scans, _list_entries(labels[0]) if has_label_directory else labels):
            yield item if isinstance(item, DatasetCase) else f"{directory.name}/{item}"
    elif len(labels) == len(
        series := [entry for entry in directories if entry not in labels]
    ) == 1 and get_image_extension(labels[0]):
        yield DatasetCase(directory.name, series[0], labels[0])
    else:
        for child in directories:
            split, test_set = parse_split(child.name)
            for item in _search_directory(child):
                yield replace(item, split=split, test_set=test_set) if split and isinstance(item, DatasetCase) else item


def _pair_directories(directories: list[Path]) -> dict[str, tuple[Path, Path]]:
    """Pair image and label directories by suffix: "tr" for imagesTr and labelsTr, "" for images and labels."""
    images, labels = {}, {}
    for directory in directories:
        name = _NNUNET_DIRECTORY.sub(r"\1 \2", directory.name.lower())
        role, _, part = " ".join(_split_words(name)).partition(" ")
        if role in _LABEL_WORDS:
            labels[part] = directory
        elif role in _IMAGE_WORDS:
            images[part] = directory
    return {part: (images[part], labels[part]) for part in images if part in labels}


def _pair_files(scans: list[Path], labels: list[Path], *, needs_labels: bool = True) -> DiscoveredLayout:
    """Pair by stem, then by stem plus nnU-Net's `_0000`, then ignoring words such as "image" and "seg"."""
    scans = [path for path in scans if path.is_dir() or get_image_extension(path)]
    by_stem, by_key = defaultdict(list), defaultdict(list)
    for path in scans:
        by_stem[_get_stem(path).casefold()].append(path)
        by_key[_get_pairing_key(path)].append(path)
    paired = defaultdict(list)
    for path in filter(_may_hold_contours, labels):
        stem = _get_stem(path).casefold()
        matches = by_stem.get(stem) or by_stem.get(f"{stem}_0000") or by_key.get(_get_pairing_key(path), [])
        if len(matches) == 1:
            paired[matches[0]].append(path)
        elif matches:
            yield f"{path.name}: it may belong to {_format_paths(matches)}. Keep one scan for each case."
        else:
            yield f"{path.name}: there is no scan of that name. Add it, or remove this label file."
    first_channels = {_get_stem(path).removesuffix("_0000") for path in paired if _get_stem(path).endswith("_0000")}
    for path in scans:
        label_paths = paired.get(path, [])
        if len(label_paths) == 1:
            name = (
                _get_stem(label_paths[0])
                if _get_stem(path).casefold() == f"{_get_stem(label_paths[0]).casefold()}_0000"
                else _get_stem(path)
            )
            yield DatasetCase(name, path, label_paths[0])
        elif label_paths:
            yield f"{path.name}: it has {_format_paths(label_paths)}. Keep one label file for each scan."
        elif needs_labels and not (re.search(r"_000\d$", _get_stem(path)) and _get_stem(path)[:-5] in first_channels):
            yield f"{path.name}: there are no contours of that name. Add them, or remove this scan."


def _list_entries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _may_hold_contours(path: Path) -> bool:
    return path.is_dir() or bool(get_image_extension(path)) or path.suffix.lower() == ".dcm"


def _is_labels(path: Path) -> bool:
    has_label_name = get_image_extension(path) == ".seg.nrrd" or not _LABEL_WORDS.isdisjoint(
        _split_words(_get_stem(path))
    )
    return has_label_name and _may_hold_contours(path)


def _get_stem(path: Path) -> str:
    return path.stem if path.suffix.lower() == ".dcm" else get_image_stem(path)


def _split_words(text: str) -> list[str]:
    return re.findall(r"t2(?!\d)|[^\W\d_]+|\d+", text.casefold())


def _get_pairing_key(path: Path) -> tuple[str, ...]:
    return tuple(word for word in _split_words(_get_stem(path)) if word not in _IMAGE_WORDS | _LABEL_WORDS)


def _format_paths(paths: Iterable[Path]) -> str:
    return " and ".join(path.name for path in paths)
