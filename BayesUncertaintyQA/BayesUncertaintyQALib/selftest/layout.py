"""Checks that the panel fits a laptop's screen. With BAYESQA_SCREENSHOTS set, each checked state is saved there."""

import itertools
import os
from pathlib import Path

import ctk
import qt
import slicer

from BayesUncertaintyQALib.widgets.factories import Widget
from BayesUncertaintyQALib.widgets.main_panel import MainPanel

LAPTOP_SIZE, DESKTOP_SIZE = (1366, 700), (1920, 1010)
"""A maximized window on 1366 x 768 and 1920 x 1080, less the title bar and the task bar."""


def resize_window(size: tuple[int, int], panel: MainPanel) -> None:
    slicer.util.mainWindow().resize(*size)
    panel.fit_to_window()
    for _ in range(3):  # Each pass lays out one more level of nested widgets.
        slicer.app.processEvents()
        slicer.util.mainWindow().resize(*size)


def save_screenshots(state_name: str, panel: MainPanel) -> None:
    if directory := os.environ.get("BAYESQA_SCREENSHOTS"):
        for size in (DESKTOP_SIZE, LAPTOP_SIZE):
            resize_window(size, panel)
            slicer.util.forceRenderAllViews()
            ctk.ctkWidgetsUtils.grabWidget(slicer.util.mainWindow()).save(
                str(Path(directory) / f"{state_name}-{size[0]}.png")
            )


def assert_layout_fits(panel: MainPanel) -> None:
    """The module panel does not scroll, and no two controls outside the scrolling pages overlap or are cut off."""
    slicer.app.processEvents()
    window = slicer.util.mainWindow()
    area = window.findChild(qt.QWidget, "ModulePanel").findChild(qt.QScrollArea, "ScrollArea")
    assert window.height <= LAPTOP_SIZE[1], f"The window needs {window.height} pixels."
    assert not area.verticalScrollBar().maximum, f"The panel is {area.verticalScrollBar().maximum} pixels too high."
    structures, viewport = panel.review.findings.structures, _get_window_rectangle(area.viewport())
    buttons = [*panel.review.footer.findChildren(qt.QToolButton), *structures.verdict_buttons.values()]
    others = (
        panel.worklist.table,
        panel.case_box,
        structures.tree,
        structures.details,
        panel.review.findings.decisions.description,
    )
    rectangles = [_get_window_rectangle(widget) for widget in (*buttons, *others) if widget.isVisible()]
    assert all(viewport.contains(rectangle) for rectangle in rectangles)
    assert not any(first.intersects(second) for first, second in itertools.combinations(rectangles, 2))
    for button in buttons:
        assert not button.isVisible() or button.width >= button.sizeHint.width(), f"'{button.text}' is cut off."
    content = panel.tabs.currentWidget()
    if content.inherits("QScrollArea"):
        assert content.widget().width <= content.viewport().width, "The page is wider than the panel."


def _get_window_rectangle(widget: Widget) -> qt.QRect:
    return qt.QRect(widget.mapToGlobal(qt.QPoint(0, 0)), widget.size)
