"""Check contours that were made elsewhere, against a model, other contour sets and rules that need neither.

Give a scan and its contours, or one directory of cases: a DICOM export, or NIfTI or NRRD files. Every structure is
listed with the checks that ran on it. With --watch the command keeps running, and checks cases as they arrive.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bayesqa.cli.batch import add_batch_options, create_batch, run_batch
from bayesqa.cli.options import Scores
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress

if TYPE_CHECKING:
    from bayesqa.checking.cases import CheckInput
    from bayesqa.core.model_card import Task
    from bayesqa.terminology.matching import AmbiguousMatch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scan", type=Path, metavar="SCAN", help="a scan, or a directory of cases")
    parser.add_argument(
        "contours",
        type=Path,
        nargs="?",
        metavar="CONTOURS",
        help="an RTSTRUCT, a DICOM SEG, a .seg.nrrd, a label map or a directory of masks",
    )
    parser.add_argument(
        "--model",
        default="auto",
        metavar="auto|none|M",
        help="a model's name or directory; auto, the default, is the shipped model that fits each case, or else none",
    )
    parser.add_argument(
        "--against",
        type=Path,
        action="append",
        default=[],
        metavar="SOURCE",
        help="an independent contour set or prediction, or a directory with one for each case; repeatable",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a source's conventions, from `bayesqa calibrate --against`; repeatable, in the order of --against",
    )
    parser.add_argument(
        "--protocol", type=Path, metavar="FILE", help="expected structures and ranges, from `bayesqa protocol`"
    )
    add_batch_options(parser)
    parser.add_argument("--dose", type=Path, metavar="RTDOSE", help="the dose for SCAN and CONTOURS")
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps contours' names to structures")
    parser.add_argument(
        "--watch", action="store_true", help="check the directory's cases as they arrive, until stopped"
    )
    parser.add_argument(
        "--settle",
        type=float,
        default=5.0,
        metavar="SECONDS",
        help="with --watch: how long a case's files must stay unchanged before it is checked (default: 5)",
    )


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.checking.batch import CheckSettings
    from bayesqa.checking.cases import list_cases
    from bayesqa.checking.model_selection import load_required_model
    from bayesqa.checking.source_calibration import read_calibrations
    from bayesqa.checking.watch import Watcher
    from bayesqa.qa.protocol import read_protocol
    from bayesqa.terminology.name_maps import load_known_names

    model = load_required_model(options.model)
    settings = CheckSettings(
        model=model or options.model,
        against=options.against,
        calibrations=read_calibrations(options.calibration),
        protocol=read_protocol(options.protocol) if options.protocol else None,
        names=load_known_names(options.names),
        options={key: getattr(options, key) for key in ("sensitivity", "samples", "seed", "device")},
    )
    task, result_options = settings.create_task(), settings.describe_options() | {"sensitivity": options.sensitivity}
    if options.watch:
        if options.contours or options.dose:
            raise InputError("--watch takes one directory of cases, without CONTOURS or --dose.")
        batch = create_batch(task, options, settings.check_inputs, **result_options)
        Watcher(options.scan, options.output, settings, batch, options.settle).run_forever()
    cases = list_cases(options.scan, options.contours, options.dose)
    if model and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        for case in cases:
            _resolve_ambiguous_matches(case, model.card, partial(load_known_names, options.names))
        settings.names = load_known_names(options.names)
    if options.contours is None:
        print(*(f"{case.name}: {case.contours}" for case in cases), sep="\n")
    items = settings.create_items(cases, is_cohort=options.contours is None)
    return run_batch(items, task, options, progress, settings.check_inputs, **result_options)


def _resolve_ambiguous_matches(case: "CheckInput", card: "Task", names: Callable[[], dict[str, str]]) -> None:
    """Prompt before any inference starts. `names` is reloaded, since one answer may resolve other questions."""
    from bayesqa.terminology.name_maps import save_name_mapping

    answered = []
    while question := next((q for q in case.find_ambiguous_matches(card, names()) if q not in answered), None):
        answered.append(question)
        save_name_mapping(question, _prompt_for_match(case.name, question))


def _prompt_for_match(case: str, question: "AmbiguousMatch") -> str | None:
    choices = {str(number): option for number, option in enumerate((None, *question.options))}
    print(f"{case}: which contour is {question.structure}? The answer is remembered.")
    print(*(f"  {number}  {option or 'none of these'}" for number, option in choices.items()), sep="\n")
    while (answer := input("Number: ").strip()) not in choices:
        pass
    return choices[answer]
