"""The Start tab: a scan, the source of its contours, and optional second opinions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import qt
from slicer.i18n import tr as _

from bayesqa.checking.model_selection import NO_MODEL
from bayesqa.core.errors import InputError
from bayesqa.imaging.modality import get_modality
from bayesqa.terminology.matching import deduplicate_names
from bayesqa.worker import dicom_jobs
from bayesqa.worker.jobs import RunOptions
from BayesUncertaintyQALib.logic import dicom_case, views
from BayesUncertaintyQALib.logic.runner import Runner
from BayesUncertaintyQALib.logic.sample_data import add_phantom
from BayesUncertaintyQALib.logic.segments import read_contours
from BayesUncertaintyQALib.logic.volumes import Node, has_voxels, volume_to_scan
from BayesUncertaintyQALib.widgets import factories
from BayesUncertaintyQALib.widgets.export_directory import ExportDirectorySection
from BayesUncertaintyQALib.widgets.installer import InstallerSection
from BayesUncertaintyQALib.widgets.name_prompt import NamePrompt
from BayesUncertaintyQALib.widgets.run_options import RunOptionsSection
from BayesUncertaintyQALib.widgets.status import StatusSection

SEGMENT = "segment"
CHECK = "check"
EXPORT = "export"
ASSESS = "assess"
NEW_WORKLIST = "new worklist"
WORKLIST = "worklist"


class Worklist(Protocol):
    def open_directory(self, directory: Path) -> None: ...

    def create_worklist(self, directory: Path, output_directory: Path, options: RunOptions, *, watch: bool) -> None: ...


class StartSection:
    def __init__(
        self, runner: Runner, status: StatusSection, worklist: Worklist, on_starting: Callable[[], None]
    ) -> None:
        """`on_starting` is called before a run that gives a new case."""
        self._runner, self._status, self._worklist, self._on_starting = runner, status, worklist, on_starting
        self.source = factories.create_combo_box(self._handle_input_change)
        sources = {
            SEGMENT: _("Segment a scan with a model"),
            CHECK: _("A segmentation in the scene"),
            EXPORT: _("A DICOM export"),
            ASSESS: _("Another model's probabilities"),
            NEW_WORKLIST: _("A directory of cases, as a new worklist"),
            WORKLIST: _("An existing worklist"),
        }
        factories.set_choices(self.source, sources, SEGMENT)
        self.scan = factories.create_node_selector(["vtkMRMLScalarVolumeNode"])
        self.contours = factories.create_node_selector(factories.CONTOUR_NODES)
        self.sample_button = factories.create_tool_button(
            _("Try a synthetic scan"), lambda: self.scan.setCurrentNode(add_phantom(runner.scene))
        )
        self.export = ExportDirectorySection(runner, self._handle_export_case)
        self.predictions = qt.QListWidget()
        self.predictions.setFixedHeight(4 * self.predictions.fontMetrics().height())
        self.predictions.textElideMode = qt.Qt.ElideLeft
        self.predictions.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
        self.predictions.toolTip = _("nnU-Net .npz files, probability images or label maps. Several are an ensemble.")
        prediction_buttons = factories.create_column(
            factories.create_button(_("Add..."), self._add_predictions),
            factories.create_button(_("Clear"), self._clear_predictions),
        )
        prediction_buttons.setSizePolicy(qt.QSizePolicy.Fixed, qt.QSizePolicy.Fixed)
        self.calibration_path = factories.create_path_field(
            self.update_widgets, _("Optional: a file from 'bayesqa calibrate'.")
        )
        self.cases_path = factories.create_path_field(
            self.update_widgets, _("A DICOM export, or NIfTI or NRRD cases."), is_directory=True
        )
        self.results_path = factories.create_path_field(
            self.update_widgets, _("The worklist's directory."), is_directory=True
        )
        self.watch = factories.create_check_box(_("Keep watching for new cases"), self.update_widgets)
        self.options = RunOptionsSection(self._handle_option_change, status.show_message)
        self.models = self.options.models
        self.installer = InstallerSection(self._handle_option_change)
        self.questions = NamePrompt(status.run_action)
        self.run_button = factories.create_button("", lambda: status.run_action(self._start_task))
        factories.set_font(self.run_button, bold=True)
        self.compare_button = factories.create_button(
            _("Compare, with no model"),
            lambda: status.run_action(self._start_comparison),
            _("Against the one ticked opinion."),
        )
        self.device_label = factories.create_label(small=True)
        self._rows = (
            (factories.create_labeled_row(_("Scan:"), self.scan, self.sample_button), (SEGMENT, CHECK, ASSESS)),
            (factories.create_labeled_row(_("To check:"), self.contours), (CHECK,)),
            (self.export.widget, (EXPORT,)),
            (factories.create_labeled_row(_("Predictions:"), self.predictions, prediction_buttons), (ASSESS,)),
            (factories.create_labeled_row(_("Calibration:"), self.calibration_path), (ASSESS,)),
            (factories.create_labeled_row(_("Cases:"), self.cases_path), (NEW_WORKLIST,)),
            (factories.create_labeled_row(_("Results:"), self.results_path), (NEW_WORKLIST, WORKLIST)),
            (factories.create_labeled_row("", self.watch), (NEW_WORKLIST,)),
            (self.options.widget, (SEGMENT, CHECK, EXPORT, ASSESS, NEW_WORKLIST)),
        )
        self.widget = factories.create_page(
            factories.create_labeled_row(_("Contours:"), self.source),
            *(row for row, _sources in self._rows),
            factories.create_row(self.run_button, self.compare_button),
            self.questions.widget,
            self.installer.widget,
            self.device_label,
        )
        for selector in (self.scan, self.contours):
            selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda node: self._handle_input_change())
        # A volume enters the scene before its voxels do.
        self._modality_timer = factories.create_timer(0, self._select_suitable_model)
        self._modality_timer.setParent(self.widget)

    def enter(self) -> None:
        self.installer.update_widgets()
        self.models.update_widgets()
        self._modality_timer.start()

    def update_widgets(self) -> None:
        source, scan = self.source.currentData, self.scan.currentNode()
        for row, sources in self._rows:
            row.visible = source in sources
        is_check = source in (CHECK, EXPORT, NEW_WORKLIST)
        self.models.set_checking(is_check)
        self.options.show_rows(has_model=is_check or source == SEGMENT, is_check=is_check, is_in_scene=source == CHECK)
        self.widget.widget().enabled, self.sample_button.visible = not self._runner.run, not scan
        title, has_input = {
            SEGMENT: (_("Segment"), scan),
            CHECK: (_("Check"), scan and self.contours.currentNode()),
            EXPORT: (_("Check"), self.export.case and not self.export.case.error_message),
            ASSESS: (_("Assess"), scan and self.predictions.count),
            NEW_WORKLIST: (_("Make the worklist"), self.cases_path.currentPath and self.results_path.currentPath),
            WORKLIST: (_("Open the worklist"), self.results_path.currentPath),
        }[source]
        self.run_button.text = title
        self.run_button.enabled = bool(has_input) and (self.installer.is_ready or not self.options.needs_torch)
        self.compare_button.visible = source == CHECK
        self.compare_button.enabled = source == CHECK and bool(has_input) and len(self.options.get_opinion_nodes()) == 1
        device = self._runner.device if self.options.needs_torch else None
        factories.set_label_text(
            self.device_label, device and _("Runs on this computer: {device}.").format(device=device)
        )

    def preload_model(self) -> None:
        """Only for a scan that awaits it, since the worker does nothing else meanwhile."""
        has_scan = self.source.currentData in (SEGMENT, CHECK) and self.scan.currentNode()
        if has_scan and self.models.card and self.installer.is_ready:
            self._runner.preload_model(self.options.get_options())

    def _handle_option_change(self) -> None:
        self.update_widgets()
        self.preload_model()

    def _handle_input_change(self) -> None:
        self.questions.cancel_prompt()
        self._modality_timer.start()
        self.update_widgets()

    def _handle_export_case(self) -> None:
        case = self.export.case
        self._status.show_message(case.error_message if case else None)
        self._handle_input_change()

    def _select_suitable_model(self) -> None:
        source, scan, case = self.source.currentData, self.scan.currentNode(), self.export.case
        if source in (SEGMENT, CHECK) and has_voxels(scan):
            self.models.select_for_modality(get_modality(volume_to_scan(scan)))
        elif source == EXPORT and case and case.series:
            self.models.select_for_modality(case.series.header["Modality"])
        self.preload_model()

    def _add_predictions(self) -> None:
        self.predictions.addItems(qt.QFileDialog.getOpenFileNames(self.widget, _("Choose predictions of this scan")))
        self.update_widgets()

    def _clear_predictions(self) -> None:
        self.predictions.clear()
        self.update_widgets()

    def _start_task(self) -> None:
        source, scan, options = self.source.currentData, self.scan.currentNode(), self.options.get_options()
        results_directory = Path(self.results_path.currentPath)
        if source == SEGMENT:
            self._show_scan(scan)
            self._runner.start_segmentation(scan, options)
        elif source == ASSESS:
            paths = [Path(self.predictions.item(index).text()) for index in range(self.predictions.count)]
            self._show_scan(scan)
            self._runner.start_assessment(scan, paths, factories.get_path(self.calibration_path), options)
        elif source == CHECK:
            self._start_scene_check(options)
        elif source == EXPORT:
            self._start_export_check(options)
        elif source == NEW_WORKLIST:
            self._worklist.create_worklist(
                Path(self.cases_path.currentPath), results_directory, options, watch=self.watch.checked
            )
        else:
            self._worklist.open_directory(results_directory)

    def _start_comparison(self) -> None:
        self._start_scene_check(replace(self.options.get_options(), model=NO_MODEL, against=()), is_comparison=True)

    def _start_scene_check(self, options: RunOptions, *, is_comparison: bool = False) -> None:
        scan = self.scan.currentNode()
        contours = self.contours.currentNode()
        opinions = self.options.get_opinion_nodes()
        if contours in opinions:
            raise InputError(_("{name} cannot be its own second opinion. Untick it.").format(name=contours.GetName()))

        def start_check() -> None:
            self._show_scan(scan)
            self._runner.start_check(scan, contours, options, opinions, opinions[0] if is_comparison else None)

        structures = self.models.list_structures(options.model, get_modality(volume_to_scan(scan)))
        self.questions.resolve_ambiguous_matches(
            structures, deduplicate_names(read_contours(contours, scan).values()), start_check
        )

    def _start_export_check(self, options: RunOptions) -> None:
        case, directory = self.export.case, self.export.directory
        assert case

        def resolve_names(opened: dicom_jobs.OpenedExport) -> None:
            def start_check() -> None:
                self._on_starting()
                dicom_case.check_export(self._runner, directory, case, opened, options)

            structures = self.models.list_structures(options.model, get_modality(opened.scan))
            self.questions.resolve_ambiguous_matches(structures, opened.contours, start_check)

        self._runner.start_job(dicom_jobs.read_case, (case,), resolve_names)

    def _show_scan(self, scan: Node) -> None:
        self._on_starting()
        views.show_layers(scan)
