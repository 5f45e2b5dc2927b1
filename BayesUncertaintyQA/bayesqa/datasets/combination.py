"""Several data sets as one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.datasets.dataset import Dataset, read_dataset
from bayesqa.datasets.inspection import select_structures
from bayesqa.datasets.splits import describe_split_leaks
from bayesqa.terminology.matching import match_structures


def read_datasets(
    directories: Sequence[Path], seed: int, structures: Sequence[str] | None, names: Mapping[str, str]
) -> Dataset:
    """Open and combine the data sets in `directories`. `structures` picks some by name."""
    dataset = combine_datasets([read_dataset(directory, seed, names=names) for directory in directories])
    selected = select_structures(dataset.structures, structures) if structures else dataset.structures
    return replace(dataset, structures=selected, others=tuple(s for s in dataset.structures if s not in selected))


def combine_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Concatenate the cases. Structures are matched by name, and keep the name and label of their first data set."""
    first, *others = datasets
    if not others:
        return first
    structures = list(first.structures)
    for dataset in others:
        if dataset.modality != first.modality:
            raise InputError(
                f"{dataset.name} holds {dataset.modality} and {first.name} holds {first.modality}; "
                "a model has one modality. Train one model for each."
            )
        matched = match_structures(structures, dataset.structures, first.names).select_matched(dataset.structures)
        for structure in dataset.structures:
            if structure not in matched:
                labels = {each.label for each in structures}
                structures.append(replace(structure, label=max(labels) + 1) if structure.label in labels else structure)
    name_counts = Counter(case.name.casefold() for dataset in datasets for case in dataset.cases)
    cases = [
        replace(case, source_index=index, name=f"{index + 1}_{case.name}", patient=case.patient_key)
        if name_counts[case.name.casefold()] > 1
        else replace(case, source_index=index)
        for index, dataset in enumerate(datasets)
        for case in dataset.cases
    ]
    problems = [problem for dataset in datasets for problem in dataset.problems]
    return replace(
        first,
        name=" + ".join(dataset.name for dataset in datasets),
        structures=tuple(structures),
        cases=tuple(cases),
        descriptions=tuple(dataset.descriptions[0] for dataset in datasets),
        declared_splits=frozenset.intersection(*(dataset.declared_splits for dataset in datasets)),
        problems=tuple(dict.fromkeys([*problems, *describe_split_leaks(cases)])),
    )
