"""The SQLite history of `bayesqa monitor`. It holds scores and digests: no patient attribute, UID or path."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.storage import require_version
from bayesqa.output.comparison_tables import REGION_COLUMNS

HISTORY_FILE = "history.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = 0x4251414D
_LOCK_TIMEOUT_SECONDS = 60
_SCORE_COLUMNS = ("structure", "unedited", "dice", "surface_dice", "added_path_length_mm", *REGION_COLUMNS)
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS files (file_key TEXT PRIMARY KEY, set_key TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS sets (
    set_key TEXT PRIMARY KEY, settings_key TEXT NOT NULL, name TEXT NOT NULL, frame_key TEXT NOT NULL,
    series_key TEXT NOT NULL, role TEXT NOT NULL, time TEXT NOT NULL, software TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS cases (
    case_id INTEGER PRIMARY KEY, frame_key TEXT NOT NULL, series_key TEXT NOT NULL, automatic_key TEXT NOT NULL,
    approved_key TEXT NOT NULL, name TEXT NOT NULL, time TEXT NOT NULL, software TEXT NOT NULL,
    UNIQUE (frame_key, series_key)
);
CREATE TABLE IF NOT EXISTS scores (
    case_id INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE, structure TEXT NOT NULL, unedited INTEGER NOT NULL,
    dice REAL NOT NULL, surface_dice REAL NOT NULL, added_path_length_mm REAL NOT NULL,
    {", ".join(f"{column} REAL" for column in REGION_COLUMNS)},
    PRIMARY KEY (case_id, structure)
);
CREATE TABLE IF NOT EXISTS unmatched (
    case_id INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE, structure TEXT NOT NULL, reason TEXT NOT NULL,
    PRIMARY KEY (case_id, structure, reason)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class SetRecord:
    """One structure set, as classified under one configuration of role rules and names."""

    key: str
    name: str
    """A pseudonym."""
    frame_key: str
    series_key: str
    role: str
    time: str
    """ISO 8601."""
    software: str


@dataclass(frozen=True)
class History:
    connection: sqlite3.Connection

    def get_file_index(self) -> dict[str, str | None]:
        """The set key by file key. None for a DICOM file of another modality."""
        return dict(self.connection.execute("SELECT file_key, set_key FROM files"))

    def add_file(self, file_key: str, settings_key: str, record: SetRecord | None) -> None:
        self.connection.execute("INSERT OR REPLACE INTO files VALUES (?, ?)", (file_key, record and record.key))
        if record:
            values = (record.name, record.frame_key, record.series_key, record.role, record.time, record.software)
            self.connection.execute(
                "INSERT OR IGNORE INTO sets VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (record.key, settings_key, *values)
            )

    def remove_files(self, file_keys: Collection[str]) -> None:
        """Only from the file index. Sets and cases remain."""
        self.connection.executemany("DELETE FROM files WHERE file_key = ?", ((key,) for key in file_keys))

    def get_sets(self, settings_key: str) -> list[SetRecord]:
        query = "SELECT set_key, name, frame_key, series_key, role, time, software FROM sets WHERE settings_key = ?"
        return [SetRecord(*row) for row in self.connection.execute(f"{query} ORDER BY time, set_key", (settings_key,))]

    def get_paired_set_keys(self) -> set[str]:
        return {key for row in self.connection.execute("SELECT automatic_key, approved_key FROM cases") for key in row}

    def add_case(
        self,
        automatic: SetRecord,
        approved: SetRecord,
        scores: Sequence[Mapping[str, Any]],
        unmatched: Sequence[tuple[str, str]],
    ) -> None:
        """Replaces a case of the same scan, which exists if the settings have changed."""
        scan = (approved.frame_key, approved.series_key or automatic.series_key)
        self.connection.execute("DELETE FROM cases WHERE frame_key = ? AND series_key = ?", scan)
        values = (*scan, automatic.key, approved.key, approved.name, approved.time, automatic.software)
        case_id = self.connection.execute("INSERT INTO cases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid
        self.connection.executemany(
            f"INSERT INTO scores (case_id, {', '.join(_SCORE_COLUMNS)}) VALUES (?{', ?' * len(_SCORE_COLUMNS)})",
            [(case_id, *(row[column] for column in _SCORE_COLUMNS)) for row in scores],
        )
        self.connection.executemany("INSERT INTO unmatched VALUES (?, ?, ?)", [(case_id, *row) for row in unmatched])

    def get_edits(self, since: str) -> list[dict[str, Any]]:
        """The rows of edits.csv from the ISO date `since`, in chronological order."""
        return self._execute_query(
            'SELECT name AS "case", substr(time, 1, 10) AS date, software, structure, unedited, added_path_length_mm, '
            "surface_dice, dice FROM cases JOIN scores USING (case_id) WHERE time >= ? ORDER BY time, name, structure",
            since,
        )

    def get_region_means(self, since: str) -> list[dict[str, Any]]:
        """For each structure, the means of `REGION_COLUMNS` over its edited contours."""
        means = ", ".join(f"avg({column}) AS {column}" for column in REGION_COLUMNS)
        return self._execute_query(
            f"SELECT structure, count(*) AS count, {means} FROM cases JOIN scores USING (case_id) "
            "WHERE time >= ? AND NOT unedited GROUP BY structure",
            since,
        )

    def get_unmatched_counts(self, since: str) -> list[dict[str, Any]]:
        return self._execute_query(
            "SELECT structure, reason, count(*) AS count FROM cases JOIN unmatched USING (case_id) "
            "WHERE time >= ? GROUP BY structure, reason ORDER BY count DESC, structure",
            since,
        )

    def get_structure_names(self) -> list[str]:
        return [name for (name,) in self.connection.execute("SELECT DISTINCT structure FROM scores")]

    def commit_transaction(self) -> None:
        self.connection.commit()

    def _execute_query(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        cursor = self.connection.execute(statement, parameters)
        columns = [column[0] for column in cursor.description]
        return [dict(zip(columns, row, strict=True)) for row in cursor]


@contextmanager
def open_history(path: Path) -> Iterator[History]:
    """Creates the file if necessary. Changes since the last commit are kept only if the block completes."""
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection:
            if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                connection.executescript(_SCHEMA)
            is_history = connection.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
            version = connection.execute("PRAGMA user_version").fetchone()[0] if is_history else None
            require_version({"format_version": version}, FORMAT_VERSION, path)
            connection.execute("PRAGMA foreign_keys = ON")
            with connection:
                yield History(connection)
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot use the history {path}: {error}. If it is locked, run again later; if damaged, restore a backup."
        ) from error
