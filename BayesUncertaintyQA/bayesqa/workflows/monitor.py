"""Adds the pairs of automatic and approved structure sets in an export directory to a history, and reports on it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress, ignore_progress, scale_progress
from bayesqa.evaluation.edit_trends import Row, StructureTrend, compute_trends
from bayesqa.evaluation.reports.monitoring import write_monitoring_report
from bayesqa.evaluation.vendor_comparison import INVALID_INPUT
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.contour_sets import compute_content_key, compute_key, parse_set_header, read_set_header
from bayesqa.imaging.dicom.contours import CONTOUR_MODALITIES
from bayesqa.imaging.dicom.parsing import read_dataset
from bayesqa.imaging.directories import list_directory_tree
from bayesqa.metrics.contour_scores import align_contours, compute_contour_scores, is_unedited
from bayesqa.output import comparison_tables as tables
from bayesqa.output.history import HISTORY_FILE, History, SetRecord, open_history
from bayesqa.output.result_directory import require_writable
from bayesqa.terminology.name_maps import load_known_names, read_name_map
from bayesqa.workflows import set_roles
from bayesqa.workflows.case_pairing import CaseReader, create_redactor
from bayesqa.workflows.contour_sources import ContourSource
from bayesqa.workflows.redaction import Redactor
from bayesqa.workflows.set_roles import APPROVED, AUTOMATIC, RoleRule
from bayesqa.workflows.structure_pairs import StructureMatcher

TOLERANCE_MM = 1.0
"""Of surface Dice and added path length. It is part of the history's format."""
_COMMIT_INTERVAL = 100


@dataclass(frozen=True)
class UnpairedSets:
    """The sets of one scan that are not in the history, or one file that cannot be read."""

    reason: str
    records: Sequence[SetRecord]
    paths: Sequence[Path]
    """Never written to a file."""


@dataclass
class MonitoringResult:
    new_cases: dict[str, Path] = field(default_factory=dict)
    """The approved set's path by case name."""
    unpaired: list[UnpairedSets] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """They contain paths, and are never written to a file."""
    trends: list[StructureTrend] = field(default_factory=list)
    set_paths: dict[str, Path] = field(default_factory=dict)
    """The path by set name, for the sets that are still in the directory."""

    @property
    def signals(self) -> list[Row]:
        return [signal for trend in self.trends for signal in trend.signals]


def monitor(
    directory: Path,
    output_directory: Path,
    *,
    automatic: Sequence[str] = (),
    approved: Sequence[str] = (),
    names: Path | None = None,
    since: date | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> MonitoringResult:
    """Update the history in `output_directory` from `directory`, and rewrite the report and the tables.

    `automatic` and `approved` are rules of the form KEYWORD=PATTERN. Charts and baselines start at `since`.
    """
    rules = [[RoleRule.from_text(text) for text in texts] for texts in (automatic, approved)]
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give the directory that receives the structure sets.")
    if not overwrite and not (output_directory / HISTORY_FILE).exists():
        tables.require_no_results(output_directory, tables.MONITORING_COLUMNS)
    matcher = StructureMatcher(load_known_names(names))
    # Other rules or names invalidate the file index, so that the cases whose files remain are scored again.
    settings_key = compute_key(
        sorted(automatic), sorted(approved), sorted(read_name_map(names).items()) if names else []
    )
    require_writable(output_directory)
    result, start_date = MonitoringResult(), since.isoformat() if since else ""
    with open_history(output_directory / HISTORY_FILE) as history:
        paths = _index_files(directory, history, rules, settings_key, result, scale_progress(progress, 0, 0.2))
        records = history.get_sets(settings_key)
        result.set_paths = {record.name: paths[record.key] for record in records if record.key in paths}
        _add_cases(history, records, paths, matcher, result, scale_progress(progress, 0.2, 0.98))
        history.commit_transaction()
        edits = history.get_edits(start_date)
        regions, unmatched = history.get_region_means(start_date), history.get_unmatched_counts(start_date)
        if not (records or history.get_paired_set_keys()):
            raise InputError("\n".join(result.errors) or f"{directory} contains no RTSTRUCT or DICOM SEG.")
    result.trends = compute_trends(edits)
    tables.write_tables(output_directory, {tables.EDITS_FILE: edits, tables.SIGNALS_FILE: result.signals})
    write_monitoring_report(
        output_directory / tables.REPORT_FILE,
        result.trends,
        regions=regions,
        unmatched=unmatched,
        unpaired=[(each.reason, each.records) for each in result.unpaired],
        tolerance_mm=TOLERANCE_MM,
    )
    return result


def _index_files(
    directory: Path,
    history: History,
    rules: Sequence[Sequence[RoleRule]],
    settings_key: str,
    result: MonitoringResult,
    progress: Progress,
) -> dict[str, Path]:
    """Read the headers of new and changed files only. Returns the path by set key of the sets in `directory`."""
    index, paths, files = history.get_file_index(), {}, {}
    listing = list_directory_tree(directory)
    for path in listing.files:
        with suppress(FileNotFoundError):  # Removed since the directory was listed.
            status, relative_path = path.stat(), "/".join(path.parts[len(directory.parts) :])
            file_key = compute_key(settings_key, relative_path, status.st_size, status.st_mtime_ns)
            files[file_key] = path, relative_path, status.st_mtime
    history.remove_files(index.keys() - files.keys())
    errors = dict(listing.errors)
    for number, (file_key, (path, relative_path, modified)) in enumerate(files.items(), 1):
        if file_key not in index:
            progress(number / len(files), "Reading headers")
            if not (is_dicom(path) or path.suffix.lower() == ".dcm"):
                continue
            try:
                record = _read_set_record(path, relative_path, modified, rules, settings_key)
            except InputError as error:
                errors[path] = str(error)
                continue
            history.add_file(file_key, settings_key, record)
            index[file_key] = record.key if record else None
            if number % _COMMIT_INTERVAL == 0:
                history.commit_transaction()
        if set_key := index[file_key]:
            paths[set_key] = path
    result.errors += [f"{path}: {message}" for path, message in errors.items()]
    result.unpaired += [UnpairedSets(INVALID_INPUT, (), [path]) for path in errors]
    return paths


def _read_set_record(
    path: Path, relative_path: str, modified: float, rules: Sequence[Sequence[RoleRule]], settings_key: str
) -> SetRecord | None:
    """None for a DICOM file that holds no contours. `modified` is the fallback for a set without a date."""
    modality = read_dataset(path, ()).Modality
    if not modality:
        raise InputError("The file has no Modality: it is cut off or is not DICOM. Export it again.")
    if modality not in CONTOUR_MODALITIES:
        return None
    dataset = read_dataset(path)
    header, content_key = parse_set_header(dataset), compute_content_key(dataset)
    role = set_roles.classify_set(dataset, relative_path, *rules)
    time = set_roles.get_set_time(dataset) or datetime.fromtimestamp(modified)
    return SetRecord(
        key=compute_key(settings_key, header.frame_key, content_key, role),
        name=f"set-{compute_key(header.frame_key, content_key)[:10]}",
        frame_key=header.frame_key,
        series_key=header.series_key,
        role=role,
        time=time.isoformat(timespec="seconds"),
        software=Redactor.from_identifiers([header.patient]).redact_text(set_roles.get_software_name(dataset)),
    )


def _add_cases(
    history: History,
    records: Sequence[SetRecord],
    paths: Mapping[str, Path],
    matcher: StructureMatcher,
    result: MonitoringResult,
    progress: Progress,
) -> None:
    paired_keys, groups = history.get_paired_set_keys(), list(set_roles.group_by_scan(records))
    for name in history.get_structure_names():
        matcher.get_canonical_name(name)
    for index, group in enumerate(groups):
        remaining = [record for record in group if record.key not in paired_keys]
        present = [record for record in remaining if record.key in paths]
        if not present:
            continue
        reason: str | None = "a further set for a scan that is already in the history"
        if len(remaining) == len(group):
            # Removing a surplus file resolves an ambiguity.
            group = group if set_roles.find_pairing_error(present, paths) else present
            reason = set_roles.find_pairing_error(group, paths)
        if reason is None:
            progress(index / len(groups), "Comparing structure sets")
            automatic, approved = (next(each for each in group if each.role == role) for role in (AUTOMATIC, APPROVED))
            try:
                history.add_case(automatic, approved, *_score_case(paths[automatic.key], paths[approved.key], matcher))
            except InputError as error:
                reason = INVALID_INPUT
                result.errors.append(f"{paths[approved.key]}: {error}")
            else:
                result.new_cases[approved.name] = paths[approved.key]
                if len(result.new_cases) % _COMMIT_INTERVAL == 0:
                    history.commit_transaction()
        if reason:
            result.unpaired.append(UnpairedSets(reason, remaining, [paths[record.key] for record in present]))


def _score_case(automatic: Path, approved: Path, matcher: StructureMatcher) -> tuple[list[Row], list[tuple[str, str]]]:
    """The scan is never read, so that all cases are measured on the same grid."""
    sources = [ContourSource(path, header=read_set_header(path)) for path in (automatic, approved)]
    pairs = matcher.pair_structures(*CaseReader().read_pair(*sources), create_redactor(sources))
    if not pairs.matched:
        raise InputError("No structure is in both the automatic and the approved set. Match the names with --names.")
    rows = []
    for name, (test, reference) in pairs.matched.items():
        aligned = align_contours(test, reference)
        scores = compute_contour_scores(aligned, TOLERANCE_MM)
        rows.append({"structure": name, "unedited": int(is_unedited(aligned.pair)), **scores})
    return rows, pairs.unmatched
