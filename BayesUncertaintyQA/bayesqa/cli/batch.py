"""What the commands that write result directories have in common."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from bayesqa.cli.distributed import select_process_items
from bayesqa.cli.options import Scores, add_computing, add_output, add_samples
from bayesqa.core.calibration import DEFAULT_SENSITIVITY, describe_operating_point, require_sensitivity
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress

if TYPE_CHECKING:
    from bayesqa.core.model_card import Task
    from bayesqa.output.batch_item import BatchItem
    from bayesqa.workflows.batch import Batch, BatchItemResult, Compute

_STATUS_TEXTS = {"rules": "rules only", "unchecked": "unchecked", "empty": "empty", "missing": "missing"}
_DICE_TEXTS = {
    None: "predicted Dice",
    "model": "agreement with the model",
    "second opinion": "agreement with the second opinion",
}
_logger = logging.getLogger(__name__)


def add_batch_options(parser: ArgumentParser) -> None:
    add_output(parser)
    add_samples(parser)
    add_computing(parser)
    parser.add_argument(
        "--sensitivity",
        type=float,
        default=DEFAULT_SENSITIVITY,
        metavar="S",
        help=f"from 0, few findings, to 1, many (default: {DEFAULT_SENSITIVITY})",
    )
    add_result_options(parser)


def add_result_options(parser: ArgumentParser) -> None:
    parser.add_argument("--probabilities", action="store_true", help="also write probabilities and mutual information")
    parser.add_argument("--identify", action="store_true", help="put the DICOM patient name and ID in each report")


def create_batch(
    task: "Task",
    options: Namespace,
    compute: "Compute",
    sensitivity: float = DEFAULT_SENSITIVITY,
    **result_options: Any,
) -> "Batch":
    """`result_options` are the command's own options that change a result, as JSON values."""
    from bayesqa.workflows.batch import Batch
    from bayesqa.workflows.result_writer import SaveOptions

    require_sensitivity(sensitivity)
    # Defaults are omitted, so that results from before an option existed stay up to date.
    result_options = {key: value for key, value in result_options.items() if value}
    if sensitivity != DEFAULT_SENSITIVITY:
        result_options["sensitivity"] = sensitivity
    save_options = SaveOptions(options.probabilities, options.identify, options.overwrite)
    return Batch(task, compute, {"samples": options.samples, "seed": options.seed, **result_options}, save_options)


def run_batch(
    items: Sequence["BatchItem"],
    task: "Task",
    options: Namespace,
    progress: Progress,
    compute: "Compute",
    **result_options: Any,
) -> Scores:
    """Write a result directory for each item, then the worklist. Errors are raised after the other items are done."""
    from bayesqa.output.naming import assign_directories
    from bayesqa.output.refusals import remove_refusal, update_refusals
    from bayesqa.output.result_directory import REPORT, require_writable
    from bayesqa.output.worklist import WORKLIST, write_worklist
    from bayesqa.reports.cohort import write_cohort_report
    from bayesqa.workflows.batch import record_error

    cohort, batch = options.output, create_batch(task, options, compute, **result_options)
    require_writable(cohort)
    items_by_name = assign_directories(items, cohort, overwrite=options.overwrite)
    entries = [(cohort / name, item) for name, item in items_by_name.items()]
    errors = []
    with select_process_items(
        entries, options.device, partial(update_refusals, cohort, items_by_name)
    ) as local_entries:
        for item_result in batch.process_items(local_entries, progress):
            name, item = item_result.directory.name, items_by_name[item_result.directory.name]
            if item_result.error is None:
                remove_refusal(item_result.directory)
                print(_describe_item_result(item_result, item))
                continue
            if len(entries) == 1 and not (
                item.identity or item_result.directory.exists() or (cohort / WORKLIST).exists()
            ):
                raise item_result.error
            errors.append(item_result.error)
            reason = record_error(item_result.directory, item, item_result.error)
            if len(entries) > 1:
                _logger.error("%s: %s", name, reason)
        is_cohort = len(write_worklist(cohort, partial(write_cohort_report, card=task))) > 1
    if errors and len(entries) == 1:
        raise errors[0]
    report = (cohort if is_cohort else entries[0][0]) / REPORT
    print(f"Report: {report}" + f"\nWorklist, worst first: {cohort / WORKLIST}" * is_cohort)
    print(task.notice)
    for error in errors:
        if not isinstance(error, InputError):
            raise error
    if errors:
        raise InputError(
            f"{len(errors)} of {len(local_entries)} scans refused; see above. Correct those and run the command again."
        )
    return {"report": str(report), "first_result": str(entries[0][0])}


def _describe_item_result(item_result: "BatchItemResult", item: "BatchItem") -> str:
    from bayesqa.imaging.read_scan import get_scan_name

    name, scan_path = item_result.directory.name, item.sources["scan"]
    # Only the terminal links a pseudonym to its input. `check` has already listed the cases of an export directory.
    source = "" if item.identity or name.endswith(get_scan_name(scan_path)) else f"\n  input: {scan_path}"
    if item_result.is_skipped:
        return f"{name}: unchanged, skipped{source}"
    return f"{name}: {'updated, ' * item_result.is_updated}{_describe_summary(item_result.summary)}{source}"


def _describe_summary(summary: dict[str, Any]) -> str:
    verdict = "needs review" if summary["needs_review"] else "nothing flagged"
    count = len(summary["findings"])
    lines = [", ".join(filter(None, [summary.get("heading"), f"{count} finding{'s' * (count != 1)}", verdict]))]
    dice_by_name = {row["name"]: row["predicted_dice"] for row in summary["structures"]}
    for row in summary.get("checked", summary["structures"]):
        volume = f"{row['volume_ml']:.{2 if 0 < row['volume_ml'] < 0.1 else 1}f}"
        if "outside" in (row.get("visibility"), row.get("status")):
            description = "outside the scan"
        elif row.get("status") in _STATUS_TEXTS:
            description = f"{volume} ml, {_STATUS_TEXTS[row['status']]}"
        else:
            measure = _DICE_TEXTS[row.get("status")]
            description = f"{volume} ml, {measure} {dice_by_name[row.get('structure', row['name'])]:.2f}"
        lines.append("; ".join([f"{row['name']}: {description}", *row["reasons"]]))
    if "measured_recall" in summary:
        lines.append(describe_operating_point(summary))
    lines += [f"warning: {message}" for message in summary.get("warnings", ())]
    if reference := summary.get("reference"):
        dice, roc, prc, chance = (
            "undefined" if reference[key] is None else f"{reference[key]:.3f}"
            for key in ("dice", "roc_auc", "prc_auc", "chance")
        )
        lines.append(
            f"against the reference: Dice {dice}; entropy in the {reference['region']}: "
            f"ROC-AUC {roc}, PRC-AUC {prc} (chance {chance})"
        )
    return "\n  ".join(lines)
