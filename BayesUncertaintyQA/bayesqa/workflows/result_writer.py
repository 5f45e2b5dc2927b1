"""Write one result directory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayesqa.core import schema
from bayesqa.core.check_result import CheckResult
from bayesqa.core.result import Result
from bayesqa.core.result_summary import ResultSummary
from bayesqa.core.storage import write_json
from bayesqa.output import nifti, result_directory
from bayesqa.output.archive import Archive
from bayesqa.output.batch_item import BatchItem, CaseInputs
from bayesqa.output.freshness import ResultVersion, is_up_to_date
from bayesqa.output.privacy import get_public_name, get_public_scan_name
from bayesqa.output.record import collect_source_uids
from bayesqa.output.sources import describe_sources
from bayesqa.reports.case import write_case_report
from bayesqa.version import __version__


@dataclass(frozen=True)
class SaveOptions:
    probabilities: bool = False
    """Also write the probabilities and the mutual information."""
    identify: bool = False
    """Put the header's patient name and ID in the report."""
    overwrite: bool = False


def save_result(result: Result, directory: Path, inputs: CaseInputs, save_options: SaveOptions) -> Path:
    """Write a result that was computed outside a batch."""
    source = result.scan.source
    item = BatchItem(get_public_scan_name(result.scan), {"scan": source} if source else {}, lambda: inputs)
    rows = result.structures, result.findings, result.doses
    options = [result.run, save_options.probabilities, save_options.identify, *rows]
    fingerprints = replace(inputs, contours=result.segments).compute_fingerprints(result.card, {"python": options})
    version = ResultVersion(fingerprints, result.scan.header.get("SeriesInstanceUID") or None)
    write_result(result, directory, item, inputs, version, save_options)
    return directory


def write_result(
    result: Result,
    directory: Path,
    item: BatchItem,
    inputs: CaseInputs,
    version: ResultVersion,
    save_options: SaveOptions,
    input_files: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the content of result.json. `input_files` is stored in it under that key."""
    with result_directory.create_staging_directory(directory) as staging_directory:
        # Another run or a reviewer may have written here during the computation.
        if is_up_to_date(directory, version, overwrite=save_options.overwrite):
            return result_directory.read_summary(directory)
        _write_maps(result, staging_directory, save_options)
        _write_archive(result, staging_directory / result_directory.ARCHIVE)
        scores = _score_against_reference(result, inputs, staging_directory) if inputs.reference else None
        title = get_public_name(directory.resolve().name, [result.scan.header])
        write_case_report(staging_directory, title, result, inputs.reference, scores, identify=save_options.identify)
        summary = _create_summary(result, item.name) | {
            **({"reference": scores} if scores else {}),
            "source_uids": collect_source_uids(result.scan, inputs.uids),
            "sources": {},
            "input_files": input_files or {},
            "identity": item.identity,
            "fingerprints": version.fingerprints,
            "files": {
                path.name: result_directory.compute_checksum(path) for path in sorted(staging_directory.iterdir())
            },
        }
        write_json(staging_directory / result_directory.SOURCES, describe_sources(item.sources, directory))
        write_json(staging_directory / result_directory.SUMMARY, summary)
        # A program that edits labels.nii.gz does not take the lock.
        if not is_up_to_date(directory, version, overwrite=save_options.overwrite):
            result_directory.publish_directory(staging_directory, directory)
    return summary


def _create_summary(result: Result, scan_name: str) -> dict[str, Any]:
    card, rows = result.card, ResultSummary.from_result(result).to_json()
    return {
        "format_version": result_directory.FORMAT_VERSION,
        "software": f"bayesqa {__version__}",
        "notice": card.notice,
        "scan": scan_name,
        "model": card.name,
        "method": card.method,
        "model_sha256": card.weights_sha256,
        **result.run,
        "needs_review": result.needs_review,
        **{key: rows[key] for key in ("structures", "findings")},
        **{key: rows[key] for key in ("heading", "checked", "doses") if rows[key]},
    }


def _write_maps(result: Result, directory: Path, save_options: SaveOptions) -> None:
    grids = result.grid, result.scan.grid
    nifti.write_labels(directory / result_directory.LABELS, result.labels, *grids)
    nifti.write_labels(directory / result_directory.FINDINGS, result.finding_ranks, *grids)
    nifti.write_quantized_map(directory / result_directory.ENTROPY, result.entropy, *grids)
    nifti.write_quantized_map(directory / result_directory.RISK, result.risk, *grids)
    if save_options.probabilities and len(result.probabilities):
        nifti.write_probabilities(directory / result_directory.PROBABILITIES, result.probabilities, *grids)
        nifti.write_quantized_map(directory / result_directory.MUTUAL_INFORMATION, result.mutual_information, *grids)


def _write_archive(result: Result, path: Path) -> None:
    """Write the maps and contours that `open_case` needs, on `result.grid` so that they load quickly."""
    arrays = {name: getattr(result, name) for name in ("classes", "finding_ranks", "fixes")}
    if result.probability_levels is not None:
        arrays["probability_levels"] = result.probability_levels
    for name in result_directory.QUANTIZED_MAPS:
        arrays[name] = (getattr(result, name).clip(0, 1) * result_directory.QUANTIZATION_LEVELS + 0.5).astype(np.uint8)
    opinions = result.opinions if isinstance(result, CheckResult) else {}
    metadata = {"card": result.card.summarize().to_json(), "grid": schema.GRID.to_json(result.grid), "run": result.run}
    Archive(result.segments, arrays, metadata, opinions).write_file(path)


def _score_against_reference(result: Result, inputs: CaseInputs, directory: Path) -> dict[str, Any]:
    """Also writes the failure map."""
    from bayesqa.metrics.comparison import compare_result, replace_nonfinite

    comparison = compare_result(result, inputs.reference)
    grid = comparison.grid
    nifti.write_labels(directory / result_directory.FAILURES, comparison.failure_map(grid), grid, result.scan.grid)
    risk = {
        "region": "surround",
        **replace_nonfinite(comparison.histograms("surround", result.risk).whole.compute_scores()),
    }
    return comparison.scores([structure.name for structure in result.card.structures]) | {"risk": risk}
