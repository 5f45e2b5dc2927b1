"""What the panel offers to install."""

import re
from importlib import metadata
from pathlib import Path

import pytest

from BayesUncertaintyQALib import packages

BUNDLED = {"numpy": "2.0.2", "pillow": "11.2.1"}
EVERYTHING = (*packages.FOR_MODELS, *packages.FOR_REPORTS)


def test_panel_requirements_match_package():
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8")
    required = re.findall(r'"(.+?)"', re.search(r"^dependencies = \[(.*?)\]", project, re.DOTALL | re.MULTILINE)[1])
    assert set(EVERYTHING) <= set(required)
    bundled_with_slicer = {"numpy", "pydicom", "scipy", "SimpleITK"}
    assert set(packages.get_package_names(set(required) - set(EVERYTHING))) == bundled_with_slicer


@pytest.mark.parametrize(
    ("platform", "installed", "expected"),
    [
        ("win32", {}, ["torch", "safetensors"]),
        ("win32", {"torch": "2.1.0+cu118", "safetensors": "0.5", "numpy": "1.26.4"}, ["torch"]),
        ("linux", {"torch": "2.9.0.dev1+cpu", "safetensors": "0.5"}, []),
        ("darwin", {}, ["torch", "safetensors", "numpy"]),
        ("darwin", {"torch": "2.2.2", "safetensors": "0.5"}, ["numpy"]),
    ],
)
def test_absent_outdated_or_incompatible_package_is_missing(monkeypatch, platform, installed, expected):
    def version(name):
        if name not in BUNDLED | installed:
            raise metadata.PackageNotFoundError(name)
        return (BUNDLED | installed)[name]

    with monkeypatch.context() as patch:
        patch.setattr(metadata, "version", version)
        patch.setattr("sys.platform", platform)
        missing = packages.find_missing_packages(packages.FOR_MODELS)
    assert packages.get_package_names(missing) == expected


@pytest.mark.parametrize(("torch", "expected"), [("2.2.2", ["matplotlib", "numpy"]), ("2.9.0", ["matplotlib"])])
def test_install_keeps_old_numpy_for_old_torch(monkeypatch, torch, expected):
    versions = {"torch": torch, "numpy": "1.26.4", "matplotlib": "3.0"}
    with monkeypatch.context() as patch:
        patch.setattr(metadata, "version", versions.get)
        requirements = packages.list_pip_requirements(["matplotlib>=3.8"])
    assert packages.get_package_names(requirements) == expected
