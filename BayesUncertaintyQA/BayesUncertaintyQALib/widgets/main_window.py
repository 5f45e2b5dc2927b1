"""The changes that the panel makes to Slicer's main window, each of which it reverts."""

from contextlib import ExitStack

import qt
import slicer

from BayesUncertaintyQALib.logic.volumes import Node

_MIN_FULL_HEIGHT = 900
"""In pixels. A lower window has no room for the logo and the Data Probe beside a review."""
_PLOT_LAYOUT = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpPlotView


def is_window_low() -> bool:
    window = slicer.util.mainWindow()
    return bool(window) and window.height < _MIN_FULL_HEIGHT


def free_panel_height() -> ExitStack:
    """In a low window, hide the logo and collapse the Data Probe. Closing the result restores them."""
    restore, window = ExitStack(), slicer.util.mainWindow()
    if is_window_low():
        for name, attribute, value in (
            ("LogoLabel", "visible", False),
            ("DataProbeCollapsibleWidget", "collapsed", True),
        ):
            if widget := window.findChild(qt.QWidget, name):
                restore.callback(setattr, widget, attribute, getattr(widget, attribute))
                setattr(widget, attribute, value)
    return restore


class PlotView:
    """Replaces the 3D view while there is a chart."""

    def __init__(self) -> None:
        self._previous_layout: int | None = None

    def show_chart(self, chart: Node) -> None:
        manager = slicer.app.layoutManager()
        if self._previous_layout is None:
            is_restored = manager.layout == _PLOT_LAYOUT  # By a scene that was saved with a chart.
            self._previous_layout = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView if is_restored else manager.layout
            manager.layout = _PLOT_LAYOUT
        for view in slicer.util.getNodesByClass("vtkMRMLPlotViewNode"):
            view.SetPlotChartNodeID(chart.GetID())

    def hide_chart(self) -> None:
        manager = slicer.app.layoutManager()
        if self._previous_layout is not None and manager.layout == _PLOT_LAYOUT:
            manager.layout = self._previous_layout
        self._previous_layout = None
