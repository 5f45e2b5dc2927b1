"""Score one or more models on labelled cases.

It scores the test split, or every case where the data set gives none. Cases that a model was trained on are recognised
by their content and kept out. An interrupted run resumes.
"""

from argparse import ArgumentParser, Namespace

from bayesqa.cli.options import Scores
from bayesqa.cli.scoring import add_scoring, add_tolerance, open_dataset
from bayesqa.core.progress import Progress
from bayesqa.predictors.model_directory import load_model, require_not_shipped


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring(parser)
    parser.add_argument(
        "--model",
        action="append",
        required=True,
        metavar="MODEL",
        help="repeatable; each further model is tested against the first",
    )
    parser.add_argument("--split", choices=("test", "val", "all"), help="the cases to score")
    add_tolerance(parser)
    parser.add_argument(
        "--paper", action="store_true", help="crop at the reference's centre, sample and score as the paper does"
    )
    parser.add_argument("--store", action="store_true", help="keep each model's summary in its card")


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.evaluation.evaluator import EvaluationOptions, evaluate_models, store_scores
    from bayesqa.evaluation.reports.model_evaluation import render_worst_slice, write_evaluation_report
    from bayesqa.evaluation.table_writer import format_markdown_table

    models_by_argument = {argument: load_model(argument) for argument in options.model}
    for model in models_by_argument.values() if options.store else ():
        require_not_shipped(model.directory)
    models_by_name = {model.card.name: model for model in models_by_argument.values()}
    models = models_by_name if len(models_by_name) == len(models_by_argument) else models_by_argument
    first = next(iter(models))
    tolerance_mm = models[first].card.tolerance_mm if options.tolerance is None else options.tolerance
    evaluation = evaluate_models(
        open_dataset(options),
        models,
        options.output,
        EvaluationOptions(tolerance_mm, options.samples, options.seed, options.paper),
        split=options.split,
        device=options.device,
        overwrite=options.overwrite,
        illustrate=render_worst_slice,
        progress=progress,
    )
    title = f"Evaluation on {evaluation.data_set}"
    report = write_evaluation_report(options.output, evaluation, title, paper=options.paper)
    if options.store:
        for name, model in models.items():
            store_scores(evaluation, name, model)
    print(f"{format_markdown_table(evaluation)}\nReport: {report}")
    return {"report": str(report), "cases": evaluation.case_count, **evaluation.models[first].compute_means()}
