"""CSV tables: read as spreadsheets export them, and written without formula injection."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.storage import write_atomically

_SEPARATORS = ",;\t"
_FORMULA_STARTS = tuple("=+-@\t\r")
_Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class TableRow:
    cells: dict[str, str]
    """By column name in lower case, with underscores between its words."""
    location: str
    """Such as "cases.csv, line 4", for messages."""

    def __getitem__(self, column: str) -> str:
        """Empty if the table has no such column."""
        return self.cells.get(column, "")

    def parse_number(self, column: str) -> float:
        """Parse the cell in `column`, which has a decimal point or comma. A percentage becomes a fraction."""
        text = self[column]
        found = re.fullmatch(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?) ?(%?)", text)
        if not found or re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", found[1]):
            raise InputError(
                f"{self.location}: the {column} '{text}' is not a clear number. Write it like 0.85 or 1200."
            )
        return float(found[1].replace(",", ".")) / (100 if found[2] else 1)


def normalize_column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def read_table(path: Path, required: Sequence[str], *, header_optional: bool = False) -> list[TableRow]:
    """Read the rows below the header, which is the first line that names all `required` columns.

    With `header_optional`, a table without a header has exactly the `required` columns, in that order.
    """
    candidates = _parse_with_each_separator(path)
    for lines in candidates:
        for index, (_, cells) in enumerate(lines):
            if set(required) <= set(map(normalize_column_name, cells)):
                return _build_rows(path, cells, lines[index + 1 :])
    if not header_optional:
        raise InputError(f"{path} has no line of column names with {' and '.join(required)}. Add it above the rows.")
    lines = max(candidates, key=lambda lines: sum(len(cells) == len(required) for _, cells in lines))
    return _build_rows(path, list(required), lines)


def write_table(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """`columns` come first, then any others. None and NaN are empty cells, and text never becomes a formula."""
    rows = list(rows)
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys([*columns, *(name for row in rows for name in row)])))
    writer.writerow({name: _format_cell(name) for name in writer.fieldnames})
    writer.writerows({name: _format_cell(value) for name, value in row.items()} for row in rows)
    text = table.getvalue()
    with write_atomically(path) as temporary_path:
        # Excel reads UTF-8 only after a byte-order mark, which some parsers do not strip.
        temporary_path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))


def _parse_with_each_separator(path: Path) -> list[_Lines]:
    """Return the numbered lines of `path` for each of `_SEPARATORS`, without empty lines and comments."""
    candidates = []
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # UTF-8, or Excel's "Unicode text".
        for separator in _SEPARATORS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            lines = [(reader.line_num, list(map(_normalize_cell, cells))) for cells in reader]
            candidates.append([line for line in lines if any(line[1]) and not line[1][0].startswith(("# ", "sep="))])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    return candidates


def _build_rows(path: Path, header: list[str], lines: _Lines) -> list[TableRow]:
    columns = list(map(normalize_column_name, header))
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"{path} has two columns named '{repeated[0]}'. Remove or rename one.")
    rows = []
    for line_number, cells in lines:
        location = f"{path.name}, line {line_number}"
        if any(cells[len(columns) :]):
            raise InputError(f"{location} has more cells than there are columns. Quote cells that contain a separator.")
        if cells != header:
            rows.append(TableRow(dict(zip(columns, cells, strict=False)), location))
    return rows


def _normalize_cell(cell: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", cell).split()).strip("\ufeff\u200b")
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
