"""Compare contours with a reference: two sets or two cohorts, one vendor or several. No model is needed.

With --limits the report is a commissioning page, and the exit status is 0 if every vendor passes, 3 if one fails, and
otherwise 4.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesqa.cli.exit_status import EXIT_STATUS, FAILED, UNDECIDED
from bayesqa.cli.options import Scores, add_computing, add_output
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "test", type=Path, nargs="+", metavar="TEST", help="a contour set or a cohort directory; one for each vendor"
    )
    parser.add_argument("reference", type=Path, metavar="REFERENCE", help="a contour set or a cohort directory")
    add_output(parser, "the report and the tables")
    parser.add_argument("--limits", type=Path, metavar="CSV", help="a table with the columns structure, measure, limit")
    parser.add_argument("--vendor", action="append", metavar="NAME", help="the name of each TEST, in their order")
    parser.add_argument("--scan", type=Path, metavar="PATH", help="the scan, or a directory with one for each case")
    parser.add_argument("--dose", type=Path, metavar="PATH", help="the dose, or a directory with one for each case")
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps contours' names to structures")
    parser.add_argument("--structures", nargs="+", default=(), metavar="NAME", help="compare only these")
    parser.add_argument(
        "--tolerance", type=float, default=2.0, metavar="MM", help="of surface Dice and added path length (default: 2)"
    )
    parser.add_argument(
        "--layout",
        choices=("auto", "set", "cohort"),
        default="auto",
        help="whether a directory's image files are the masks of one set or the label maps of a cohort",
    )
    add_computing(parser)


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.evaluation.limits import FAIL, PASS, combine_verdicts
    from bayesqa.output.comparison_tables import REPORT_FILE
    from bayesqa.workflows.compare import compare

    test_count = len(options.test)
    vendors = options.vendor or ([f"vendor {n + 1}" for n in range(test_count)] if test_count > 1 else ["test"])
    if not len(set(vendors)) == len(vendors) == test_count:
        raise InputError(f"--vendor gives {', '.join(vendors)}; expected {test_count} distinct, one for each TEST.")
    comparison = compare(
        dict(zip(vendors, options.test, strict=True)),
        options.reference,
        options.output,
        limits=options.limits,
        scan=options.scan,
        dose=options.dose,
        names=options.names,
        structures=options.structures,
        tolerance_mm=options.tolerance,
        layout=options.layout,
        overwrite=options.overwrite,
        progress=progress,
    )
    for case in comparison.cases:
        print(f"{case.name}: {case.paths[0]}")
    for vendor, path in zip(vendors, options.test, strict=True):
        print(f"\n{vendor}: {path}")
        for row in comparison.summary:
            if row["vendor"] == vendor and row["measure"] == "dice" and row["patients"]:
                print(f"  {row['structure']:<28} Dice {row['mean']:.3f}  n = {row['patients']}")
        unmatched = (row for row in comparison.unmatched if row["vendor"] == vendor)
        for name, reason in sorted({(row["structure"] or row["case"], row["reason"]) for row in unmatched}):
            print(f"  Not compared: {name} ({reason})")
        for row in comparison.summary:
            if row["vendor"] == vendor and row["verdict"] not in (None, PASS):
                print(f"  {row['structure']}, {row['measure']}: {row['verdict']} (n = {row['patients']})")
        if comparison.limits:
            print(f"  Verdict: {comparison.verdicts[vendor]}")
    report = options.output / REPORT_FILE
    print(f"\nReport: {report}")
    if comparison.errors:
        raise InputError("\n".join(comparison.errors))
    verdicts = {vendor: verdict for vendor, verdict in comparison.verdicts.items() if verdict}
    scores: Scores = {**verdicts, "report": str(report)}
    if (worst := combine_verdicts(list(verdicts.values()))) not in (None, PASS):
        scores[EXIT_STATUS] = FAILED if worst == FAIL else UNDECIDED
    return scores
