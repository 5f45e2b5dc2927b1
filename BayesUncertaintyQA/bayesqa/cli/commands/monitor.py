"""Follow how much reviewers edit automatic contours, from a directory of exported structure sets.

Each run adds the new pairs of an automatic and an approved set to a history, and rewrites the report. By default a set
is approved if its ApprovalStatus says so. A RULE is KEYWORD=PATTERN, with a DICOM keyword or "path", and wildcards.
The exit status is 3 while a signal is active.
"""

from argparse import ArgumentParser, Namespace
from datetime import date
from pathlib import Path

from bayesqa.cli.exit_status import EXIT_STATUS, FAILED
from bayesqa.cli.options import Scores, add_computing, add_output
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="receives RTSTRUCT or DICOM SEG files")
    add_output(parser, "the history, the report and the tables")
    for role, example in (("automatic", "StructureSetLabel=AI*"), ("approved", "path=approved/*")):
        parser.add_argument(
            f"--{role}", action="append", default=[], metavar="RULE", help=f"identifies {role} sets, such as {example}"
        )
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps contours' names to structures")
    parser.add_argument(
        "--since", type=date.fromisoformat, metavar="YYYY-MM-DD", help="start the charts and their baselines here"
    )
    parser.add_argument("--list-sets", action="store_true", help="print the path of each set's pseudonym")
    add_computing(parser)


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.metrics.control_charts import MIN_BASELINE_COUNT
    from bayesqa.output.comparison_tables import REPORT_FILE
    from bayesqa.workflows.monitor import monitor

    result = monitor(
        options.directory,
        options.output,
        automatic=options.automatic,
        approved=options.approved,
        names=options.names,
        since=options.since,
        overwrite=options.overwrite,
        progress=progress,
    )
    for name, path in result.set_paths.items() if options.list_sets else ():
        print(f"{name}: {path}")
    for unpaired in result.unpaired:
        print(f"Not paired ({unpaired.reason}): {', '.join(map(str, unpaired.paths))}")
    if any(unpaired.reason.startswith("ambiguous") for unpaired in result.unpaired):
        print("Resolve ambiguous sets with --automatic and --approved, or remove the surplus files.")
    active = [signal for signal in result.signals if not signal["end_date"]]
    for signal in active:
        print(f"Signal: {signal['signal']} of {signal['structure']}, since about {signal['start_date']}")
    case_count, report = len(result.trends[0].rows) if result.trends else 0, options.output / REPORT_FILE
    print(f"Cases: {case_count}. New: {len(result.new_cases)}. Active signals: {len(active)}.\nReport: {report}")
    if case_count <= MIN_BASELINE_COUNT:
        print(f"Nothing can be signaled yet: a baseline takes {MIN_BASELINE_COUNT} cases.")
    if result.errors:
        raise InputError("\n".join(result.errors))
    scores: Scores = {"report": str(report), "cases": case_count, "active_signals": len(active)}
    if active:
        scores[EXIT_STATUS] = FAILED
    return scores
