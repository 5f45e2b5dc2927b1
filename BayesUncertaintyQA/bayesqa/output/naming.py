"""Assign a result directory to each item of a batch."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.imaging.files import sanitize_file_name
from bayesqa.output.batch_item import BatchItem
from bayesqa.output.privacy import contains_identifier, get_public_name, read_patient_headers
from bayesqa.output.result_directory import list_result_directories, read_summary
from bayesqa.output.sources import find_sources, resolve_source


def assign_directories(items: Sequence[BatchItem], cohort: Path, *, overwrite: bool) -> dict[str, BatchItem]:
    """Return each distinct item by its directory name, which is the same on every run and identifies no patient."""
    previous_names, used_names = {}, set()
    for directory in list_result_directories(cohort):
        with suppress(InputError):
            summary = read_summary(directory)
            sources = find_sources(summary, directory)
            previous_names[get_case_key(sources, summary["identity"])] = directory.name
            if not overwrite and sources and all(source.exists() for source in sources.values()):
                used_names.add(directory.name.casefold())
    distinct_items = {get_case_key(item.sources, item.identity): _pseudonymize_item(item) for item in items}
    used_names |= {previous_names[key].casefold() for key in distinct_items.keys() & previous_names.keys()}
    name_counts = Counter(item.name.casefold() for item in distinct_items.values())
    items_by_name = {}
    for key, item in distinct_items.items():
        candidates = _generate_names(item, is_duplicate=name_counts[item.name.casefold()] > 1)
        name = previous_names.get(key) or next(name for name in candidates if name.casefold() not in used_names)
        used_names.add(name.casefold())
        items_by_name[name] = item
    return items_by_name


def get_case_key(sources: Mapping[str, Path], identity: str) -> tuple[Any, ...]:
    """Return what identifies a case across runs. A dose that is added later does not make a new case."""
    return identity, *sorted((role, resolve_source(path)) for role, path in sources.items() if role != "dose")


def _pseudonymize_item(item: BatchItem) -> BatchItem:
    """The cases of an export directory, which have an `identity`, are already named after a UID."""
    if item.identity:
        return item
    return replace(item, name=get_public_name(item.name, read_patient_headers(item.sources.values())))


def _generate_names(item: BatchItem, *, is_duplicate: bool) -> Iterator[str]:
    if not is_duplicate:
        yield item.name
    name = item.name
    if not item.identity:
        headers, parent_name = read_patient_headers(item.sources.values()), item.sources["scan"].absolute().parent.name
        is_private = contains_identifier(parent_name, headers)
        name = (
            get_public_name(parent_name, headers)
            if is_private
            else sanitize_file_name(f"{parent_name[:60]}_{name}"[:180])
        )
    yield name
    yield from (f"{name}-{number}" for number in count(2))
