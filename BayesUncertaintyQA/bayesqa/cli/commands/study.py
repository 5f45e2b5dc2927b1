"""Train every method for the same number of steps, and compare them in the paper's table.

Methods share their common training steps, and alpha is chosen on the validation cases. Running the command again
resumes it, also with additional methods or seeds.
"""

from argparse import ArgumentParser, Namespace

from bayesqa.cli.options import Scores, add_grid
from bayesqa.cli.scoring import add_scoring, open_dataset
from bayesqa.core.methods import METHODS
from bayesqa.core.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring(parser)
    parser.add_argument("--steps", type=int, required=True, metavar="N", help="training steps per network")
    parser.add_argument(
        "--locator-steps", type=int, metavar="N", help="training steps for the shared localizer (default: as in train)"
    )
    parser.add_argument(
        "--leave-out", action="append", default=[], metavar="SITE", help="hold out a site for testing; repeatable"
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=list(METHODS),
        metavar="M",
        help="methods to train (default: all)",
    )
    parser.add_argument(
        "--alphas",
        nargs="+",
        type=float,
        default=[0.1, 0.3, 1.0],
        metavar="A",
        help="AvU weights to try (default: 0.1 0.3 1)",
    )
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="number of seeds, from --seed (default: 1)")
    parser.add_argument("--structures", nargs="+", metavar="NAME", help="train on these structures only")
    add_grid(parser)
    parser.add_argument(
        "--paper", action="store_true", help="use the paper's grid, reference-centered crop, sampling and scoring"
    )


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.evaluation.reports.model_evaluation import render_worst_slice, write_evaluation_report
    from bayesqa.evaluation.study import StudyOptions, run_study
    from bayesqa.evaluation.table_writer import format_markdown_table
    from bayesqa.training.options import create_options

    methods = [method for method in METHODS if method in options.methods]
    design = StudyOptions(
        methods, sorted(set(options.alphas)), options.seeds, options.leave_out, options.samples, options.paper
    )
    study = run_study(
        open_dataset(options, options.structures),
        options.output,
        design,
        create_options(
            steps=options.steps,
            locator_steps=options.locator_steps,
            seed=options.seed,
            dice_weight=0,
            kl_weight=0.5,
            spacing_mm=options.spacing_mm,
            patch=options.patch,
        ),
        device=options.device,
        overwrite=options.overwrite,
        illustrate=render_worst_slice,
        progress=progress,
    )
    title = f"Study on {study.evaluation.data_set}, {options.steps} steps for each network"
    report = write_evaluation_report(options.output, study.evaluation, title, paper=options.paper, trials=study.trials)
    print(f"{format_markdown_table(study.evaluation)}\nReport: {report}")
    return {"report": str(report)}
