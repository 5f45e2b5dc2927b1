"""User-defined assignments of contour names to structures: name map files and stored answers."""

import os
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.storage import read_json, require_version, write_json
from bayesqa.core.tables import read_table
from bayesqa.terminology.matching import AmbiguousMatch, StoredAnswer, normalize_name
from bayesqa.terminology.parser import parse_name

FORMAT_VERSION = 1


def load_known_names(name_map: Path | None = None) -> dict[str, str]:
    """The `names` argument of `match_structures`: the stored answers, overridden by the file `name_map`."""
    names, contexts = _read_answers()
    answers: dict[str, str] = {}
    for key, structure in names.items():
        answers[key] = answer = StoredAnswer(structure)
        context = contexts.get(key, {})
        answer.preferred_to = frozenset(context["preferred_to"]) if "preferred_to" in context else None
        answer.rejected_for = frozenset(context.get("rejected_for", ()))
    return answers | (read_name_map(name_map) if name_map else {})


def save_name_mapping(question: AmbiguousMatch, answer: str | None) -> None:
    """Store `answer`, which is one of `question.options`, or None for none of them."""
    names, contexts = _read_answers()
    option_keys = set(map(normalize_name, question.options))
    structure = parse_name(question.structure).canonical_name
    for key in option_keys & names.keys():
        if parse_name(names[key]).canonical_name == structure:
            del names[key]
    if answer is None:
        # An option may already be assigned to another structure, such as the contralateral one.
        for key in sorted(key for key in option_keys if not names.get(key)):
            previous = contexts.get(key, {}).get("rejected_for", []) if key in names else []
            names[key], contexts[key] = "", {"rejected_for": sorted({*previous, question.structure})}
    else:
        key = normalize_name(answer)
        previous = contexts.get(key, {}).get("preferred_to", [])
        names[key], contexts[key] = question.structure, {"preferred_to": sorted({*previous, *option_keys} - {key})}
    contexts = {key: context for key, context in contexts.items() if key in names}
    get_answers_path().parent.mkdir(parents=True, exist_ok=True)
    write_json(get_answers_path(), {"format_version": FORMAT_VERSION, "names": names, "contexts": contexts})


def _read_answers() -> tuple[dict[str, str], dict[str, dict[str, list[str]]]]:
    """`names` and `contexts` of the answers file, each by name key. `contexts` is optional."""
    path = get_answers_path()
    content: dict[str, Any] = read_json(path) if path.exists() else {"format_version": FORMAT_VERSION}
    require_version(content, FORMAT_VERSION, path)
    names, contexts = content.get("names", {}), content.get("contexts", {})
    if not _is_mapping_to(names, str):
        raise InputError(f'{path}: "names" must map contour names to strings. Correct or delete the file.')
    if not (_is_mapping_to(contexts, dict) and all(_is_mapping_to(each, list) for each in contexts.values())):
        raise InputError(f'{path}: "contexts" must map contour names to objects of lists. Delete that key.')
    return {normalize_name(name): structure for name, structure in names.items()}, contexts


def _is_mapping_to(content: object, value_type: type) -> bool:
    return isinstance(content, dict) and all(isinstance(value, value_type) for value in content.values())


def get_answers_path() -> Path:
    """The panel and the command share it. Point BAYESQA_NAMES at a shared disk to share it with a department."""
    return Path(os.environ.get("BAYESQA_NAMES") or Path.home() / ".bayesqa" / "names.json")


def read_name_map(path: Path) -> dict[str, str]:
    """Read structure names by contour name. An empty structure excludes the contour from matching."""
    names: dict[str, str] = {}
    for row in read_table(path, ["name", "structure"], header_optional=True):
        if not row["name"] or "structure" not in row.cells:
            raise InputError(f"{row.location} lacks a name or a second column. Write it like: Lt Parotid,parotid_left")
        if names.setdefault(normalize_name(row["name"]), row["structure"]) != row["structure"]:
            raise InputError(f"{row.location} gives '{row['name']}' a second structure. Keep one of its rows.")
    return names
