"""Slicer's entry file. Slicer reads it at every start, so everything else is imported when it is first used."""

from collections.abc import Sequence
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)


class BayesUncertaintyQA(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("Bayes Uncertainty QA")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["Segmentations", "SegmentEditor", "Colors", "Plots"]
        parent.contributors = ["The BayesUncertaintyQA developers"]
        parent.helpText = _(
            "Segment a CT or MR scan, or check contours from elsewhere, and see where they are probably wrong. "
            "Nothing leaves this computer. Research software, not a medical device."
        )
        parent.acknowledgementText = _(
            "The method follows Mody et al. 2024, 'Improving Uncertainty-Error Correspondence in Deep Bayesian "
            "Medical Image Segmentation'. Each model's card credits its training data."
        )
        slicer.app.connect("startupCompleted()", self.register_sample)

    def register_sample(self) -> None:
        if hasattr(slicer.modules, "sampledata"):
            from SampleData import SampleDataLogic

            SampleDataLogic.registerCustomSampleDataSource(
                category="Bayes Uncertainty QA",
                sampleName="SyntheticPelvis",
                uris="synthetic-pelvis",
                customDownloader=_draw_sample,
                thumbnailFileName=self.resourcePath("Icons/SyntheticPelvis.png"),
            )


def _draw_sample(source: Any) -> None:
    from BayesUncertaintyQALib.logic.sample_data import add_phantom

    add_phantom(slicer.mrmlScene)


class BayesUncertaintyQALogic(ScriptedLoadableModuleLogic):
    """For scripts: `case = BayesUncertaintyQALogic().segment(volume, "prostate-mr")`, then `case.segmentation`."""

    def __init__(self) -> None:
        from BayesUncertaintyQALib.logic.runner import Runner

        super().__init__()
        self.runner = Runner(slicer.mrmlScene)

    def segment(self, volume: Any, model: str) -> Any:
        """Segment a scan, and block until the result is in the scene.

        Args:
            volume: A scalar volume node.
            model: A shipped model's name or a model's directory.

        Returns:
            The `SceneCase`, whose `segmentation` is a new node.
        """
        from bayesqa.worker.jobs import RunOptions

        self.runner.start_segmentation(volume, RunOptions(model))
        return self.runner.wait_for_result()

    def check(self, volume: Any, contours: Any, model: str = "auto", against: Sequence[Any] = ()) -> Any:
        """Check contours, and block until the result is in the scene.

        Args:
            volume: A scalar volume node.
            contours: A segmentation or label map node.
            model: A model's name or directory, "auto" or "none".
            against: Segmentation or label map nodes with second opinions.

        Returns:
            The `SceneCase`, whose `segmentation` is a copy of `contours`.
        """
        from bayesqa.worker.jobs import RunOptions

        self.runner.start_check(volume, contours, RunOptions(model), against)
        return self.runner.wait_for_result()


class BayesUncertaintyQAWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from BayesUncertaintyQALib.widgets.main_panel import MainPanel

        super().setup()
        self.logic = BayesUncertaintyQALogic()
        self.panel = MainPanel(self.logic.runner)
        self.layout.addWidget(self.panel.widget, 1)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class BayesUncertaintyQATest(ScriptedLoadableModuleTest):
    """Drives the real panel through real inference, offline. The cases are in BayesUncertaintyQALib/selftest."""

    def test_segment_review_and_reopen(self) -> None:
        _run_self_test("review")

    def test_compare_with_a_reference(self) -> None:
        _run_self_test("reference_comparison")

    def test_forty_structures_against_a_second_opinion(self) -> None:
        _run_self_test("structure_list")

    def test_assess_probabilities(self) -> None:
        _run_self_test("assessment")

    def test_parent_transforms(self) -> None:
        _run_self_test("transforms")

    def test_error_recovery(self) -> None:
        _run_self_test("error_handling")

    def test_review_updates_views_and_records(self) -> None:
        _run_self_test("records")

    def test_worklist(self) -> None:
        _run_self_test("worklist")

    def test_export_directory_to_corrected_rtstruct(self) -> None:
        _run_self_test("dicom_export")

    def test_train_evaluate_and_segment(self) -> None:
        _run_self_test("training")


def _run_self_test(case: str) -> None:
    from BayesUncertaintyQALib.selftest.driver import run_self_test

    run_self_test(case)
