"""The meaning of each channel of a probability array, from nnU-Net's dataset.json or one of our results."""

from dataclasses import dataclass
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.core.storage import read_json
from bayesqa.core.structure import Structure
from bayesqa.imaging.dataset_description import FILE_NAME, parse_label_values
from bayesqa.imaging.label_maps import get_dataset_directory
from bayesqa.terminology.structures import create_structure


@dataclass(frozen=True)
class ClassTable:
    structures: tuple[Structure, ...]
    """In channel order, without the background."""
    has_regions: bool = False
    """Whether the channels are overlapping regions, with no background channel."""

    def require_channel_count(self, channel_count: int, *, allow_no_background: bool = False) -> None:
        expected_count = len(self.structures) + (not self.has_regions)
        if channel_count != expected_count and not (allow_no_background and channel_count == len(self.structures)):
            raise InputError(
                f"The prediction has {channel_count} channels, and the labels of its {FILE_NAME} need "
                f"{expected_count}. Give the {FILE_NAME} of the model that made it (--dataset-json)."
            )


def find_dataset_json(prediction_path: Path) -> Path | None:
    """Look where nnU-Net writes it, and then one directory up, beside the folds' directories."""
    directories = (get_dataset_directory(prediction_path), prediction_path.absolute().parent.parent)
    return next((path for directory in directories if (path := directory / FILE_NAME).is_file()), None)


def read_class_table(dataset_json: Path) -> ClassTable:
    content = read_json(dataset_json)
    try:
        values = parse_label_values(content["labels"])
        has_regions = any(len(each) > 1 for each in values.values())
        if has_regions:
            # nnU-Net orders regions as the file does, and plain labels by their value.
            names = [name.strip() for name in content["labels"] if name.strip() in values]
            labels = list(zip(names, map(int, content["regions_class_order"]), strict=True))
        else:
            labels = [(name, each[0]) for name, each in values.items()]
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f'{FILE_NAME} needs "labels" such as {{"background": 0, "prostate": 1}} and, if any label is a list, '
            'a "regions_class_order" with one value for each region.'
        ) from error
    if not labels or (not has_regions and len({label for _, label in labels}) < len(labels)):
        raise InputError(f'The "labels" of {FILE_NAME} must name at least one structure, and each value only once.')
    for name, label in labels:
        if label not in values[name]:
            raise InputError(
                f'The "regions_class_order" of {FILE_NAME} gives {label} to the region {name!r}, whose labels are '
                f"{list(values[name])}. Its keys may have been reordered. Use the file that nnU-Net wrote."
            )
    return ClassTable(tuple(create_structure(name, label) for name, label in labels), has_regions)


def read_result_class_table(summary_path: Path) -> ClassTable:
    """For the probabilities of a result directory, whose result.json is at `summary_path`."""
    try:
        rows = read_json(summary_path)["structures"]
        return ClassTable(tuple(create_structure(row["name"], row["label"]) for row in rows))
    except (KeyError, TypeError) as error:
        raise InputError(f"The {summary_path.name} beside the prediction lists no structures.") from error
