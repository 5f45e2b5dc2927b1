"""The Python packages that Slicer lacks. Only their metadata is read, so that none is imported."""

import sys
from collections.abc import Iterable
from importlib import metadata

from packaging.requirements import Requirement

TORCH = "torch>=2.2.2"
OLD_NUMPY = "numpy<2"
"""The last torch for Slicer on macOS cannot exchange arrays with numpy 2."""
FOR_MODELS = (TORCH, "safetensors>=0.4")
FOR_REPORTS = ("jinja2>=3.1", "matplotlib>=3.8", "pillow>=10.1", "tqdm>=4.66")
"""For reports and the training module."""


def find_missing_packages(requirements: Iterable[str]) -> list[str]:
    missing = [requirement for requirement in requirements if not is_met(requirement)]
    if (is_met("torch<2.3") or (sys.platform == "darwin" and TORCH in missing)) and not is_met(OLD_NUMPY):
        missing.append(OLD_NUMPY)
    return missing


def list_pip_requirements(requirements: Iterable[str]) -> list[str]:
    """Return the missing `requirements` for pip. With an old torch they include OLD_NUMPY even if it is met.

    Otherwise pip would upgrade numpy for a dependency such as matplotlib's contourpy.
    """
    missing = find_missing_packages(sorted(requirements))
    return list(dict.fromkeys([*missing, OLD_NUMPY])) if missing and is_met("torch<2.3") else missing


def is_met(requirement: str) -> bool:
    expected = Requirement(requirement)
    try:
        return expected.specifier.contains(metadata.version(expected.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def get_package_names(requirements: Iterable[str]) -> list[str]:
    return [Requirement(requirement).name for requirement in requirements]
