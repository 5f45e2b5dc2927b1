"""The organ table in `organs.csv`. Its columns and sources are described in docs/names.md."""

import csv
from dataclasses import dataclass
from pathlib import Path

APPROXIMATE_PREFIX = "~"
"""Marks a spelling that can also denote a related structure, as `orbit` does for the eye."""


@dataclass(frozen=True)
class Organ:
    tg263_name: str | None
    """Without the side suffix."""
    code: str
    """SNOMED CT concept ID. Empty where no public source gave one."""
    meaning: str
    laterality: str
    """`paired`: one on each side of the patient. `regional`: left and right denote parts. Otherwise `unpaired`."""
    has_multiple_components: bool
    color: tuple[int, ...]
    totalsegmentator_name: str | None
    """Without the side suffix."""
    spellings: tuple[str, ...]
    """Lowercase ASCII, without separators and without filler words such as "gland"."""


def _read_organ_table(path: Path) -> dict[str, Organ]:
    return {
        row["organ"]: Organ(
            tg263_name=row["tg263"] or None,
            code=row["snomed_code"],
            meaning=row["snomed_meaning"],
            laterality=row["laterality"],
            has_multiple_components=row["components"] == "multiple",
            color=tuple(bytes.fromhex(row["color"].removeprefix("#"))),
            totalsegmentator_name=row["totalsegmentator"] or None,
            spellings=tuple(row["spellings"].split()),
        )
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    }


ORGANS = _read_organ_table(Path(__file__).with_name("organs.csv"))
ORGAN_CODES = frozenset(organ.code for organ in ORGANS.values() if organ.code)
