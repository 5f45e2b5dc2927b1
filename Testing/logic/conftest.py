import numpy as np
import pytest

from bayesqa.core.scan import Scan
from bayesqa.worker.display_result import DisplayResult
from small_results import GRID, create_small_result


@pytest.fixture
def new_scene():
    """Real MRML, with the logic that registers the nodes of Slicer's modules."""
    import slicer

    kept = []

    def make():
        scene = slicer.vtkMRMLScene()
        application = slicer.vtkSlicerApplicationLogic()
        application.SetMRMLScene(scene)
        for kind in (slicer.vtkSlicerColorLogic, slicer.vtkSlicerSegmentationsModuleLogic):
            kept.append(logic := kind())
            logic.SetMRMLApplicationLogic(application)
            logic.SetMRMLScene(scene)
        kept.append(application)
        return scene

    return make


@pytest.fixture
def scene(new_scene):
    return new_scene()


@pytest.fixture
def result():
    return create_small_result(
        Scan(np.random.default_rng(0).integers(0, 900, GRID.shape).astype(np.int16), GRID, "scan")
    )


@pytest.fixture
def case(scene, result):
    from BayesUncertaintyQALib.logic.case import SceneCase
    from BayesUncertaintyQALib.logic.volumes import add_scan

    return SceneCase.create_from_result(add_scan(scene, result.scan), DisplayResult.from_result(result))
