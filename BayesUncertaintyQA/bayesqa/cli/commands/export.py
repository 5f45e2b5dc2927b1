"""Write a result's contours, with the edits so far, as an RTSTRUCT or a DICOM SEG.

Contours that were checked from an RTSTRUCT go back as that same set, under new UIDs and unapproved, with only the
edited slices redrawn. A record of what changed is written beside the file.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="RESULT", help="one result directory, from `check` or `segment`")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the DICOM file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace that file, but never the original set")
    parser.add_argument("--seg", action="store_true", help="write a DICOM SEG instead of an RTSTRUCT")
    parser.add_argument(
        "--edited", type=Path, metavar="CONTOURS", help="corrected contours, which replace those of the same names"
    )
    parser.add_argument(
        "--scan", type=Path, metavar="DIR", help="the DICOM series or export directory, if it has moved"
    )


def run_command(options: Namespace, progress: Progress) -> None:
    from bayesqa.output.reopening import open_case
    from bayesqa.output.worklist import is_cohort
    from bayesqa.workflows.export import export_saved_case

    target = options.output
    if target.is_dir() or (target.exists() and not options.overwrite):
        raise InputError(f"{target} already exists. Choose another --output, or replace a file with --overwrite.")
    if is_cohort(options.result):
        raise InputError(f"{options.result} is a cohort directory. Give the result directory of one scan.")
    slices = export_saved_case(open_case(options.result, options.scan), target, options.edited, as_seg=options.seg)
    if slices is not None:
        changes = [f"{name}: redrawn on slice {', '.join(map(str, indices))}" for name, indices in slices.items()]
        print("\n".join(changes) or "No outline differs from the original's.")
    print(f"Written, unapproved: {target}")
