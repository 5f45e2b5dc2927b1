"""The scripted CLI module as Slicer starts it. The self-test runs it within Slicer."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bayesqa import InputError
from bayesqa.cli import build_parser
from bayesqa.core.methods import METHODS
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.predictors.model_directory import list_shipped_models

SCRIPT = Path(__file__).parents[2] / "BayesUncertaintyTraining" / "BayesUncertaintyTraining.py"
PARAMETERS = {
    p.findtext("name"): p for p in ElementTree.parse(SCRIPT.with_suffix(".xml")).findall("parameters/*[name]")
}
DIRECTORIES = ["--dataset", "cases", "--output", "out"]


def parse_as_command(*arguments):
    script = runpy.run_path(str(SCRIPT))
    return vars(build_parser().parse_args(script["build_command_line"](script["read_parameters"](arguments))))


def test_module_defaults_match_command():
    assert parse_as_command(*DIRECTORIES) == vars(build_parser().parse_args(["train", "cases", "-o", "out"]))
    evaluate = vars(build_parser().parse_args(["evaluate", "cases", "-o", "out", "--model", "a", "--model", "b c"]))
    assert parse_as_command(*DIRECTORIES, "--task", "evaluate", "--models", "a, b c") == evaluate


@pytest.mark.parametrize(
    "name", [n for n, p in PARAMETERS.items() if p.findtext("longflag") and n not in ("task", "models", "installed")]
)
def test_parameters_map_to_command_options(name):
    parameter = PARAMETERS[name]
    choices = [element.text for element in parameter.findall("element") if element.text != "auto" or name != "method"]
    for text in choices or ["7"]:
        is_switch = parameter.tag == "boolean"
        value = parse_as_command(*DIRECTORIES, f"--{name}", *[text] * (not is_switch))
        value = value["datasets"][0] if name == "dataset" else value[name]
        assert value is True if is_switch else str(value).removesuffix(".0") == text


def test_module_lists_every_method():
    assert [element.text for element in PARAMETERS["method"].findall("element")] == ["auto", *METHODS]


def test_module_offers_installed_models():
    assert {element.text for element in PARAMETERS["installed"].findall("element")} == {"none", *list_shipped_models()}
    assert parse_as_command(*DIRECTORIES, "--installed", "prostate-mr")["parent"] == "prostate-mr"
    evaluate = vars(build_parser().parse_args(["evaluate", "cases", "-o", "out", "--model", "prostate-mr"]))
    assert parse_as_command(*DIRECTORIES, "--task", "evaluate", "--installed", "prostate-mr") == evaluate


def test_working_directory_is_accepted_unless_used_twice():
    assert parse_as_command("--dataset", ".", "--output", "out")["datasets"] == [Path()]
    with pytest.raises(InputError, match="another directory"):
        parse_as_command("--dataset", ".", "--output", ".")


@pytest.mark.parametrize(
    ("elapsed_seconds", "expected"), [(5, ""), (60, " (about 3 min left)"), (1500, " (about 1 h 15 min left)")]
)
def test_time_left_is_extrapolated(elapsed_seconds, expected):
    assert runpy.run_path(str(SCRIPT))["format_time_left"](elapsed_seconds, 0.25, 0.75) == expected


def test_module_trains_and_evaluates_with_progress(tmp_path):
    def run(*arguments):
        command = [
            sys.executable,
            SCRIPT,
            "--dataset",
            cases,
            "--returnparameterfile",
            tmp_path / "out.txt",
            *arguments,
        ]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (finished.returncode, finished.stderr) == (0, "")
        assert re.search(r"<filter-progress>[\d.]+</filter-progress><filter-comment>\w", finished.stdout)
        return dict(line.split(" = ") for line in (tmp_path / "out.txt").read_text("utf-8").splitlines())

    cases = write_synthetic_dataset(tmp_path / "cases")
    model = run("--output", tmp_path / "model", "--steps", "2")["model"]
    returned = run("--task", "evaluate", "--models", model, "--output", tmp_path / "scores")
    assert set(returned) == {name for name, p in PARAMETERS.items() if p.findtext("channel") == "output"}
    assert 0 <= float(returned["dice"]) <= 1
    assert all(returned[name] for name in ("rocAuc", "prcAuc", "chance", "ece"))
    assert Path(returned["report"]).is_file()
