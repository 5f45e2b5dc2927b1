"""Missing packages: one question, in the panel itself, and then the install."""

import importlib
import io
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout

import qt
import slicer
from slicer.i18n import tr as _

from BayesUncertaintyQALib import packages
from BayesUncertaintyQALib.widgets import factories


class InstallerSection:
    def __init__(self, on_installed: Callable[[], None]) -> None:
        self.required, self.optional = packages.FOR_MODELS, packages.FOR_REPORTS
        self.is_ready = False
        self._on_installed = on_installed
        self.question = factories.create_label()
        self.error_label = factories.create_label(bold=True)
        self._output = factories.create_label()
        self.install_button = factories.create_button(
            _("Install"), self.install_packages, _("Download the packages into Slicer's Python.")
        )
        self._bar = qt.QProgressBar()
        self._bar.textVisible = False
        self.offline = factories.create_label(small=True)
        self.offline.textInteractionFlags = qt.Qt.TextSelectableByMouse
        self.widget = factories.create_column(
            self.error_label, self.question, self.install_button, self._bar, self._output, self.offline
        )
        for widget in (self.error_label, self._bar, self._output):
            widget.hide()

    def update_widgets(self) -> None:
        importlib.invalidate_caches()
        missing = packages.find_missing_packages((*self.required, *self.optional))
        self.is_ready = not packages.find_missing_packages(self.required)
        self.widget.visible = bool(missing)
        reason = _("Reports and training need {names}.") if self.is_ready else _("Running a model needs {names}.")
        size = _(" With torch the download can be 3 GB.") if packages.TORCH in missing else ""
        self.question.text = (
            f"{reason.format(names=', '.join(packages.get_package_names(missing)))} {_('Install now?')}{size}"
        )
        self.offline.text = _(
            "Saved reviews open without these. With no network, bring their wheels in a directory, and run in Slicer's "
            "bin directory:\nPythonSlicer -m pip install --no-index --find-links DIRECTORY {requirements}"
        ).format(requirements=" ".join(f'"{requirement}"' for requirement in missing))

    def install_packages(self) -> None:
        missing = packages.find_missing_packages((*self.required, *self.optional))
        self.install_button.enabled = False
        self._bar.setRange(0, 0)
        self._bar.show()
        factories.set_label_text(self.error_label, None)
        try:
            factories.set_label_text(self.error_label, self._run_installation(missing))
        except Exception as error:  # Whatever pip or the other extension raises, the panel must stay usable.
            logging.info("The install failed: %s", error)
            factories.set_label_text(
                self.error_label, _("The install failed. Check the network, the proxy and the free disk space.")
            )
        self.install_button.enabled = True
        self._bar.hide()
        self._output.hide()
        self.update_widgets()
        if packages.OLD_NUMPY in missing and self.is_ready:
            slicer.util.infoDisplay(_("numpy was replaced. Restart Slicer before you go on."))
        self._on_installed()

    def _run_installation(self, missing: list[str]) -> str | None:
        """Returns what the user must do next, if anything."""
        if packages.TORCH in missing and not hasattr(slicer.modules, "pytorchutils"):
            return _("Install the PyTorch extension from the Extensions Manager, restart Slicer, and come back here.")
        # Slicer redraws only when pip prints a line, and a long download prints none by default.
        with ExitStack() as restore, redirect_stdout(_LineStream(self._show_output_line)):
            if packages.is_met("pip>=24.1") and "PIP_PROGRESS_BAR" not in os.environ:
                os.environ["PIP_PROGRESS_BAR"] = "raw"
                restore.callback(os.environ.pop, "PIP_PROGRESS_BAR")
            if packages.TORCH in missing:
                logic = importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()
                logic.installTorch(torchVersionRequirement=packages.TORCH.removeprefix("torch"))
            if requirements := packages.list_pip_requirements(set(missing) - {packages.TORCH}):
                slicer.util.pip_install(requirements)
        return None

    def _show_output_line(self, line: str) -> None:
        fields = line.split()
        if fields[0] == "Progress" and fields[-1].isdigit() and int(fields[-1]):
            self._bar.setRange(0, int(fields[-1]) // 1024)
            self._bar.value = int(fields[1]) // 1024
        else:
            logging.debug(line)
            self._bar.setRange(0, 0)
            factories.set_label_text(self._output, line[:60])


class _LineStream(io.StringIO):
    def __init__(self, on_line: Callable[[str], None]) -> None:
        super().__init__()
        self._on_line = on_line

    def write(self, text: str) -> int:
        if text.strip():
            self._on_line(text.strip())
        return len(text)
