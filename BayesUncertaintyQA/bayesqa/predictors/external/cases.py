"""Find a case's predictions by its name, in directories that hold one prediction for each case."""

from collections.abc import Sequence
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.imaging.files import create_file_error, get_image_extension, get_image_stem

FIRST_CHANNEL_SUFFIX = "_0000"
"""nnU-Net names the prediction of `CASE_0000.nii.gz` after `CASE`."""


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def get_case_key(name: str) -> str:
    return name.casefold().removesuffix(FIRST_CHANNEL_SUFFIX)


def get_case_name(path: Path) -> str:
    if path.is_dir():
        return path.resolve().name
    return get_image_stem(path) if get_image_extension(path) else path.stem


def index_predictions(directory: Path) -> dict[str, Path]:
    """Return the predictions in `directory` by case key. An .npz file outranks the label map of the same name."""
    if not directory.is_dir():
        raise create_file_error(directory, "For several scans, each prediction must be a directory of cases.")
    paths = [
        path
        for path in sorted(directory.iterdir())
        if not path.name.startswith(".")
        and (path.is_dir() or get_image_extension(path) or path.suffix.lower() in (".npz", ".dcm"))
    ]
    paths.sort(key=lambda path: (is_npz(path), not get_case_name(path).endswith(FIRST_CHANNEL_SUFFIX)))
    return {get_case_key(get_case_name(path)): path for path in paths}


class PredictionDirectories:
    """Each directory is one ensemble member. If no two share a case, they are the folds of a cross-validation."""

    def __init__(self, directories: Sequence[Path]) -> None:
        self._indices = [index_predictions(directory) for directory in directories]
        self.case_keys = {key for index in self._indices for key in index}
        self._is_cross_validation = all(self._indices) and len(self.case_keys) == sum(map(len, self._indices))

    def find_paths(self, case_name: str) -> list[Path]:
        """Raise `InputError` if a member lacks the case, since a smaller ensemble would look more certain."""
        key = get_case_key(case_name)
        paths = [index[key] for index in self._indices if key in index]
        if not paths:
            raise InputError("No prediction is named after this scan. Predict it, or rename its prediction.")
        if len(paths) < len(self._indices) and not self._is_cross_validation:
            numbers = [number for number, index in enumerate(self._indices, 1) if key not in index]
            raise InputError(f"The prediction directories {numbers} lack this case. Predict it with every member.")
        return paths
