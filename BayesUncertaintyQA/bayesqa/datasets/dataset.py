"""A data set: its structures and its cases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress, ignore_progress
from bayesqa.core.scan import Scan
from bayesqa.core.structure import Structure
from bayesqa.datasets.case import TRAIN, DatasetCase
from bayesqa.datasets.case_list import apply_case_list
from bayesqa.datasets.inspection import find_modality, find_structures, select_structures
from bayesqa.datasets.layouts import find_cases
from bayesqa.datasets.splits import assign_splits, describe_split_leaks
from bayesqa.imaging.dataset_description import DatasetDescription, read_description
from bayesqa.imaging.modality import get_modality
from bayesqa.imaging.read_contours import read_contours
from bayesqa.terminology.matching import MatchCandidate, format_unnamed_label, match_structures

Visitor = Callable[[DatasetCase, Scan, list[Contour | None]], object]


@dataclass(frozen=True)
class Dataset:
    name: str
    modality: str
    structures: tuple[Structure, ...]
    cases: tuple[DatasetCase, ...]
    descriptions: tuple[DatasetDescription, ...] = (DatasetDescription(),)
    """Indexed by `DatasetCase.source_index`."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The user's name map, as `match_structures` takes it."""
    declared_splits: frozenset[str] = frozenset()
    """The splits that the user specified. The others were assigned at random."""
    problems: tuple[str, ...] = ()
    """Errors detected without loading a case. `validate_cases` reports them with its own."""
    others: tuple[Structure, ...] = ()
    """Structures that are in the files but excluded from this view."""
    is_mapped_to_model: bool = False

    @property
    def terms(self) -> str:
        return " ".join(filter(None, (description.terms for description in self.descriptions)))

    def get_split(self, name: str) -> list[DatasetCase]:
        return [case for case in self.cases if case.split == name]

    def load_case(self, case: DatasetCase) -> tuple[Scan, list[Contour | None]]:
        """Return the scan and one contour for each structure, or None where it is unlabeled."""
        scan, found = case.read_scan_and_contours()
        description = self.descriptions[case.source_index]
        if description.modality is None and get_modality(scan) != self.modality:
            raise InputError(
                f"The scan looks like {get_modality(scan)}, but the data set is {self.modality}. "
                "Remove the case, or declare the modality in dataset.json."
            )
        found = [contour for contour in description.assign_names(found) if not contour.is_empty]
        # Excluded structures are matched too, so that their contours cause no ambiguous match.
        matching = match_structures((*self.structures, *self.others), found, self.names)
        expected = [structure.name for structure in self.structures]
        matching = replace(matching, questions=tuple(q for q in matching.questions if q.structure in expected))
        unlabeled = self.resolve_names(case.unlabeled, "unlabelled")
        contours = [
            None if contour is None or name in unlabeled else replace(contour, name=name)
            for name, contour in zip(expected, matching.select_matched(found), strict=False)
        ]
        absent = self.resolve_names(case.absent, "absent")
        for contour in filter(None, contours):
            if contour.name in absent:
                raise InputError(f"{contour.name} is listed as absent, but has a contour. Correct cases.csv.")
            if not contour.resample_to(scan.grid.crop_to_overlap(contour.grid)).any():
                raise InputError(f"The contour {contour.name} lies outside the scan. Check the label file.")
        return replace(scan, name=case.name), contours

    def load_other_contours(self, path: Path, scan: Scan) -> list[Contour | None]:
        """Another source's contours of `scan`, in the order of the structures."""
        labels = {structure.label: structure.name for structure in self.structures}
        found = [contour for contour in read_contours(path, scan, labels=labels) if not contour.is_empty]
        return match_structures(self.structures, found, self.names).select_matched(found)

    def validate_cases(
        self,
        visit: Visitor | None = None,
        cases: Sequence[DatasetCase] | None = None,
        progress: Progress = ignore_progress,
        *,
        allow_empty: bool = False,
    ) -> None:
        """Load each of `cases` and pass the valid ones to `visit`. Raise one `InputError` that lists all errors."""
        # Each structure of a new model needs at least one training case.
        untrained_names = [s.name for s in self.structures if cases is None and not self.is_mapped_to_model]
        cases = self.cases if cases is None else cases
        problems = list(self.problems)
        for index, case in enumerate(cases):
            progress(index / len(cases), "Checking the cases")
            try:
                scan, contours = self.load_case(case)
                if not (allow_empty or any(contours)):
                    names = ", ".join(structure.name for structure in self.structures)
                    raise InputError(f"It has no contour of {names}. Draw one, or leave the case out.")
                if case.split == TRAIN:
                    untrained_names = [name for name in untrained_names if name not in {c.name for c in contours if c}]
                if visit:
                    visit(case, scan, contours)
            except InputError as error:
                problems.append(f"{case.name}: {error}")
        if 0 < len(untrained_names) < len(self.structures):
            problems.append(
                f"No training case has {', '.join(untrained_names)}. Pick the other structures with --structures."
            )
        if problems:
            raise _create_dataset_error(self.name, problems)

    def map_to_structures(self, structures: Sequence[Structure]) -> "Dataset":
        """Return a view with a model's `structures`. Those that the data set lacks are unlabeled in every case."""
        matched, names = self._match_structures(structures)
        if not any(matched):
            model_names, dataset_names = (", ".join(s.name for s in each) for each in (structures, self.structures))
            raise InputError(
                f"The model contours {model_names}, and {self.name} has {dataset_names}. "
                "Choose another model, or assign the names in a name map (--names)."
            )
        others = (*(structure for structure in self.structures if structure not in matched), *self.others)
        return replace(self, structures=tuple(structures), others=others, names=names, is_mapped_to_model=True)

    def is_within(self, structures: Sequence[Structure]) -> bool:
        """Return whether each structure of the data set matches one of `structures`."""
        return set(self.structures) <= set(self._match_structures(structures)[0])

    def _match_structures(self, structures: Sequence[Structure]) -> tuple[list[Structure | None], dict[str, str]]:
        names = dict(self.names)
        # A single unnamed label matches a single structure, whatever its value.
        if len(structures) == len(self.structures) == 1 and (only := self.structures[0]).name == format_unnamed_label(
            only.label
        ):
            names.setdefault(only.name, structures[0].name)
        return match_structures(structures, self.structures, names).select_matched(self.structures), names

    def resolve_names(self, texts: Sequence[str], column: str) -> set[str]:
        """The names of the structures that a case's entries in `column` of cases.csv refer to."""
        known = (*self.structures, *self.others)

        def match_text(text: str) -> list[str]:
            indices = match_structures(known, [MatchCandidate(text)], self.names).indices
            return [structure.name for structure, index in zip(known, indices, strict=True) if index is not None]

        names: set[str] = set()
        for text in texts:
            found = [match_text(text)]
            if not found[0]:
                found = [match_text(word) for word in text.split()]
            if not all(found):
                raise InputError(f"'{text}' is listed as {column}, but matches no structure. Correct its name.")
            names.update(*found)
        return names


def read_dataset(
    directory: Path, seed: int = 0, structures: Sequence[str] | None = None, names: Mapping[str, str] | None = None
) -> Dataset:
    """Open `directory` in any supported layout. `structures` selects by name. `validate_cases` checks the files."""
    directory = Path(directory).absolute()
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give the directory that holds the data set.")
    description = read_description(directory)
    if description.channels > 1:
        raise InputError(
            f"The dataset.json of {directory.name} declares {description.channels} channels; models take 1. "
            "Keep one channel in the images and in channel_names."
        )
    cases, problems = apply_case_list(directory, *find_cases(directory))
    found = find_structures(cases, description)
    if not (cases and found):
        hint = (
            "No scan with contours was found. Put scans in images/ and their contours, by the same names, in labels/."
        )
        unreadable = Dataset(
            directory.name, "", (), tuple(cases), (replace(description, modality=""),), problems=(*problems,)
        )
        unreadable.validate_cases(allow_empty=True)
        raise _create_dataset_error(directory.name, [hint])
    declared_splits = frozenset(case.split for case in cases if case.split)
    cases = assign_splits(cases, seed)
    selected = select_structures(found, structures) if structures else found
    return Dataset(
        name=directory.resolve().name,
        modality=description.modality or find_modality(cases),
        structures=selected,
        cases=tuple(cases),
        descriptions=(description,),
        names=names or {},
        declared_splits=declared_splits,
        problems=(*problems, *describe_split_leaks(cases)),
        others=tuple(structure for structure in found if structure not in selected),
    )


def _create_dataset_error(name: str, problems: Sequence[str]) -> InputError:
    count = "a problem" if len(problems) == 1 else f"{len(problems)} problems"
    return InputError("\n  ".join([f"The data set {name} has {count}:", *problems]))
