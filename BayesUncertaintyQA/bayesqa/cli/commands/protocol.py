"""Learn the expected structures and their anatomical ranges from approved cases.

The output is a CSV table to review, edit and pass to `bayesqa check --protocol`. Use one for each treatment site.
"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesqa.cli.options import Scores, add_computing
from bayesqa.core.errors import InputError
from bayesqa.core.progress import Progress

_RECOMMENDED_CASE_COUNT = 20
_logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "contour_sets",
        type=Path,
        metavar="CONTOUR_SETS",
        help="a DICOM export, a data set, or a directory with one contour set for each case",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the CSV file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE, including any edits")
    parser.add_argument("--names", type=Path, metavar="CSV", help="a table that maps contour names to structures")
    add_computing(parser)


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa.datasets.approved_cases import find_approved_cases
    from bayesqa.qa.protocol import write_protocol
    from bayesqa.qa.protocol_learner import MIN_CASE_COUNT, ProtocolLearner
    from bayesqa.terminology.name_maps import load_known_names

    if options.output.is_dir():
        raise InputError(f"{options.output} is a directory. Give a file name, such as -o thorax.csv.")
    if options.output.exists() and not options.overwrite:
        raise InputError(f"{options.output} exists and may hold edits. Choose another file, or add --overwrite.")
    names = load_known_names(options.names)
    cases, messages = find_approved_cases(options.contour_sets)
    for message in messages:
        _logger.warning("Omitted: %s", message)
    learner = ProtocolLearner()
    for index, case in enumerate(cases):
        progress(index / len(cases), "Measuring the cases")
        try:
            learner.add_case(*case.read(), names, case.unlabeled)
        except InputError as error:
            _logger.warning("Omitted: %s: %s", case.name, error)
    protocol = learner.build_protocol()
    structure_count = len(protocol.list_structures())
    if not structure_count:
        raise InputError(
            f"{options.contour_sets} has {learner.case_count} usable cases, and no structure occurs in at least "
            f"{MIN_CASE_COUNT} of them. Add cases, or unify the contour names with --names."
        )
    if learner.case_count < _RECOMMENDED_CASE_COUNT:
        _logger.warning("Ranges from %d cases are wide. Use at least %d.", learner.case_count, _RECOMMENDED_CASE_COUNT)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    write_protocol(options.output, protocol)
    print(
        f"{options.output}: {len(protocol.ranges)} ranges for {structure_count} structure(s), "
        f"{len(protocol.expected)} of them expected, from {learner.case_count} cases."
    )
    return {"case_count": learner.case_count, "structure_count": structure_count}
