"""Test a model on a clinic's own cases, against the clinic's own limits.

The model is scored as it is, and fine-tuned in a cross-validation by patient. About 15 cases give useful intervals.
An interrupted run resumes, and other limits need no new training.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesqa.cli.options import Scores, add_model
from bayesqa.cli.scoring import add_scoring, add_tolerance, open_dataset
from bayesqa.core.progress import Progress
from bayesqa.predictors.model_directory import load_model


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring(parser)
    add_model(parser)
    parser.add_argument(
        "--limits", type=Path, metavar="FILE", help="a table with the columns structure, measure, limit"
    )
    parser.add_argument("--folds", type=int, default=5, metavar="N", help="of the cross-validation (default: 5)")
    parser.add_argument(
        "--steps", type=int, default=300, metavar="N", help="of each fine-tuning; 0 leaves it out (default: 300)"
    )
    add_tolerance(parser)


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.evaluation.commissioning import FINE_TUNED, commission_model
    from bayesqa.evaluation.evaluator import EvaluationOptions
    from bayesqa.evaluation.limits import read_limits
    from bayesqa.evaluation.reports.model_evaluation import render_worst_slice, write_commissioning_report
    from bayesqa.evaluation.table_writer import format_markdown_table

    model = load_model(options.model)
    limits = read_limits(options.limits, model.card.structures) if options.limits else []
    tolerance_mm = model.card.tolerance_mm if options.tolerance is None else options.tolerance
    commissioning = commission_model(
        open_dataset(options),
        model,
        options.output,
        EvaluationOptions(tolerance_mm, options.samples, options.seed),
        limits,
        steps=options.steps,
        fold_count=options.folds,
        device=options.device,
        overwrite=options.overwrite,
        illustrate=render_worst_slice,
        progress=progress,
    )
    report = write_commissioning_report(options.output, commissioning)
    verdicts = {name: commissioning.get_verdict(name) or "no limits given" for name in commissioning.evaluation.models}
    print(format_markdown_table(commissioning.evaluation))
    for name, verdict in verdicts.items():
        print(f"{name.capitalize()}: {verdict}")
    if commissioning.folds:
        print(f"Fine-tuned on all the cases: {options.output / 'models' / FINE_TUNED}")
    print(f"Report: {report}")
    return {"report": str(report), **verdicts}
