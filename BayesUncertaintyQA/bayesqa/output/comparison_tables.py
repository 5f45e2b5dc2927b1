"""The files of `bayesqa compare` and `bayesqa monitor`, and their columns."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bayesqa.core.errors import InputError
from bayesqa.core.tables import write_table

REPORT_FILE = "report.html"
SCORES_FILE, UNMATCHED_FILE = "structure_scores.csv", "unmatched.csv"
VERDICTS_FILE, PAIRED_TESTS_FILE = "verdicts.csv", "paired_tests.csv"
EDITS_FILE, SIGNALS_FILE = "edits.csv", "signals.csv"
REGION_COLUMNS = (
    *("right_distance_mm", "left_distance_mm", "anterior_distance_mm", "posterior_distance_mm"),
    *("inferior_distance_mm", "superior_distance_mm", "right_offset_mm", "left_offset_mm"),
    *("anterior_offset_mm", "posterior_offset_mm", "inferior_offset_mm", "superior_offset_mm"),
)
COMPARISON_COLUMNS = {
    SCORES_FILE: (
        *("case", "vendor", "structure", "dice", "surface_dice", "hd95_mm", "mean_surface_distance_mm"),
        *("added_path_length_mm", "test_volume_ml", "reference_volume_ml", "volume_difference_ml"),
        *("volume_difference_percent", "centroid_distance_mm", "centroid_left_mm", "centroid_posterior_mm"),
        *("centroid_superior_mm", "reference_mean_dose_gy", "mean_dose_difference_gy", "reference_d003cc_gy"),
        *("d003cc_difference_gy", *REGION_COLUMNS),
    ),
    UNMATCHED_FILE: ("case", "vendor", "structure", "reason"),
    VERDICTS_FILE: (
        *("vendor", "structure", "measure", "patients", "missing_cases", "mean", "ci95_low", "ci95_high"),
        *("limit", "verdict"),
    ),
    PAIRED_TESTS_FILE: (
        *("vendor", "other_vendor", "structure", "measure", "patients", "mean_difference", "ci95_low", "ci95_high"),
        *("p", "p_holm"),
    ),
}
MONITORING_COLUMNS = {
    EDITS_FILE: ("case", "date", "software", "structure", "unedited", "added_path_length_mm", "surface_dice", "dice"),
    SIGNALS_FILE: ("structure", "signal", "measures", "start_date", "signal_date", "signal_case", "end_date"),
}


def require_no_results(output_directory: Path, file_names: Iterable[str]) -> None:
    """Raise `InputError` if the report or one of `file_names` exists in `output_directory`."""
    for name in (REPORT_FILE, *file_names):
        if (output_directory / name).exists():
            raise InputError(f"{output_directory} already contains {name}. Choose another directory, or --overwrite.")


def write_tables(output_directory: Path, tables: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """`tables` holds rows by file name. Only the declared columns are written; a missing value is an empty cell."""
    for file_name, rows in tables.items():
        columns = (COMPARISON_COLUMNS | MONITORING_COLUMNS)[file_name]
        write_table(output_directory / file_name, ({key: row.get(key) for key in columns} for row in rows), columns)
