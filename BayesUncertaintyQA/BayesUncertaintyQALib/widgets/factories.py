"""The widgets that the sections are built from."""

import html
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

Widget = Any
"""PythonQt's wrappers carry no types."""
CONTOUR_NODES = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode")
_SPACING = 4


def create_column(*children: Widget) -> Widget:
    return _create_container(qt.QVBoxLayout, children)


def create_row(*children: Widget) -> Widget:
    return _create_container(qt.QHBoxLayout, children)


def create_page(*children: Widget) -> Widget:
    """A tab's page. It scrolls by itself, so the widgets around the tabs stay in view."""
    content, area = create_column(*children), qt.QScrollArea()
    content.layout().setContentsMargins(*[_SPACING] * 4)
    content.layout().addStretch()
    area.widgetResizable, area.frameShape = True, qt.QFrame.NoFrame
    area.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
    area.setWidget(content)
    return area


def create_labeled_row(title: str, *fields: Widget) -> Widget:
    """A row of a form. Unlike QFormLayout's, it leaves no gap when it is hidden."""
    label = qt.QLabel(title)
    label.minimumWidth = label.fontMetrics().horizontalAdvance("Predictions: m")
    label.setSizePolicy(qt.QSizePolicy.Fixed, qt.QSizePolicy.Preferred)
    return create_row(label, *fields)


def create_label(text: str = "", *, bold: bool = False, small: bool = False) -> Widget:
    """A wrapping label for a page. It is plain text, since it may hold a name from the user's files."""
    label = qt.QLabel(text)
    label.textFormat, label.wordWrap = qt.Qt.PlainText, True
    set_font(label, bold=bold, small=small)
    return label


def create_text_box(line_count: int, *, bold: bool = False) -> Widget:
    """Wrapping plain text of a fixed height. Outside a page, a wrapping label would make its neighbors overlap."""
    box = qt.QPlainTextEdit()
    box.readOnly, box.frameShape, box.focusPolicy = True, qt.QFrame.NoFrame, qt.Qt.NoFocus
    box.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
    box.viewport().autoFillBackground = False
    box.document().documentMargin = 0
    set_font(box, bold=bold)
    _set_line_count(box, line_count)
    return box


def fit_text_box(box: Widget, width: int, max_line_count: int) -> None:
    metrics = box.fontMetrics()
    height = metrics.boundingRect(qt.QRect(0, 0, width, 0), int(qt.Qt.TextWordWrap), box.plainText).height()
    _set_line_count(box, min(max_line_count, math.ceil(height / metrics.lineSpacing())))


def set_font(widget: Widget, *, bold: bool = False, small: bool = False) -> None:
    font = qt.QFont(widget.font)
    font.setBold(bold)
    font.setPointSizeF((0.85 if small else 1) * font.pointSizeF())
    widget.font = font


def create_shortcut(key: str, parent: Widget, action: Callable[[], Any]) -> Widget:
    """It also works while a view has the focus, and only while `parent` is visible."""
    shortcut = qt.QShortcut(qt.QKeySequence(key), parent)
    shortcut.context = qt.Qt.ApplicationShortcut
    shortcut.connect("activated()", lambda: action())
    return shortcut


def set_label_text(label: Widget, text: str | None) -> None:
    label.text, label.visible = text or "", bool(text)


def create_button(title: str, action: Callable[[], Any], tooltip: str = "", *, checkable: bool = False) -> Widget:
    """It shares its row equally with the other buttons."""
    button = create_tool_button(title, action, tooltip)
    button.checkable = checkable
    button.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
    return button


def create_tool_button(title: str, action: Callable[[], Any], tooltip: str = "") -> Widget:
    """It is no wider than its title."""
    button = qt.QToolButton()
    button.text, button.toolTip = title, tooltip
    button.connect("clicked()", lambda: action())
    return button


def create_check_box(title: str, on_clicked: Callable[[], Any], tooltip: str = "") -> Widget:
    box = qt.QCheckBox(title)
    box.toolTip = tooltip
    box.connect("clicked()", lambda: on_clicked())
    return box


def create_combo_box(on_activated: Callable[[], Any], widget_type: Any = qt.QComboBox) -> Widget:
    """Only the user's choices call `on_activated`, and a long entry does not widen the panel."""
    box = widget_type()
    box.sizeAdjustPolicy, box.minimumContentsLength = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon, 6
    box.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
    box.connect("activated(int)", lambda index: on_activated())
    return box


def set_choices(box: Widget, titles: Mapping[str, str], current: str | None) -> None:
    """`titles` is keyed by the value of `box.currentData`."""
    box.clear()
    for key, title in titles.items():
        box.addItem(title, key)
    box.currentIndex = box.findData(current)


def create_slider(low: float, high: float, step: float, suffix: str, on_moved: Callable[[float], Any]) -> Widget:
    slider = ctk.ctkSliderWidget()
    slider.decimals, slider.suffix = max(0, math.ceil(-math.log10(step))), suffix
    slider.minimum, slider.maximum, slider.singleStep, slider.pageStep = low, high, step, 5 * step
    slider.connect("valueChanged(double)", on_moved)
    return slider


def create_node_selector(node_types: Sequence[str], widget_type: Any = slicer.qMRMLNodeComboBox) -> Widget:
    box = widget_type()
    box.nodeTypes = list(node_types)
    box.addEnabled = box.removeEnabled = box.showChildNodeTypes = False
    box.setMRMLScene(slicer.mrmlScene)
    return box


def create_path_field(on_changed: Callable[[], Any], tooltip: str, *, is_directory: bool = False) -> Widget:
    field = ctk.ctkPathLineEdit()
    field.filters = ctk.ctkPathLineEdit.Dirs if is_directory else ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Dirs
    field.showHistoryButton, field.toolTip = False, tooltip
    field.sizeAdjustPolicy, field.minimumContentsLength = field.AdjustToMinimumContentsLength, 8
    field.connect("currentPathChanged(QString)", lambda path: on_changed())
    return field


def get_path(field: Widget) -> Path | None:
    return Path(field.currentPath) if field.currentPath else None


def create_table(headers: Sequence[str], stretched_column: int) -> Widget:
    table = qt.QTableWidget(0, len(headers))
    table.setHorizontalHeaderLabels(list(headers))
    table.editTriggers, table.showGrid, table.wordWrap = qt.QAbstractItemView.NoEditTriggers, False, False
    table.selectionBehavior = qt.QAbstractItemView.SelectRows
    table.selectionMode = qt.QAbstractItemView.SingleSelection
    table.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
    table.verticalHeader().hide()
    table.verticalHeader().minimumSectionSize = 1
    table.verticalHeader().defaultSectionSize = table.fontMetrics().height() + 4
    configure_header(table.horizontalHeader(), stretched_column)
    return table


def configure_header(header: Widget, stretched_column: int) -> None:
    header.highlightSections, header.defaultAlignment = False, qt.Qt.AlignLeft | qt.Qt.AlignVCenter
    header.minimumSectionSize, header.stretchLastSection = 20, False
    header.setSectionResizeMode(qt.QHeaderView.ResizeToContents)
    header.setSectionResizeMode(stretched_column, qt.QHeaderView.Stretch)


def populate_table(table: Widget, rows: Sequence[Sequence[str]], max_row_count: int = 6) -> None:
    """The table is as high as its rows, and scrolls beyond `max_row_count`."""
    table.rowCount = len(rows)
    for row, cells in enumerate(rows):
        for column, text in enumerate(cells):
            item = qt.QTableWidgetItem(text)
            item.setToolTip(format_tooltip(text) if len(text) > 15 else "")
            table.setItem(row, column, item)
    body_height = min(len(rows), max_row_count) * table.verticalHeader().defaultSectionSize
    header = table.horizontalHeader()
    table.setFixedHeight((0 if header.isHidden() else header.sizeHint.height()) + body_height + 2 * table.frameWidth)


def create_color_icon(color: Sequence[float]) -> Widget:
    pixmap = qt.QPixmap(12, 12)
    pixmap.fill(qt.QColor(*map(int, color)))
    return qt.QIcon(pixmap)


def format_legend(colors: Mapping[str, Any]) -> str:
    """Return rich text with a colored square before each name. A color of None omits its name."""
    return " &nbsp;".join(
        f"<font color='{qt.QColor(*color).name()}'>&#9632;</font>&nbsp;{name.replace(' ', '&nbsp;')}"
        for name, color in colors.items()
        if color
    )


def format_tooltip(text: str) -> str:
    """Qt would interpret markup in `text`."""
    return f"<p>{html.escape(text)}</p>"


def format_number(value: float | None, pattern: str = ".2f") -> str:
    return format(value, pattern) if value is not None and math.isfinite(value) else "n/a"


@contextmanager
def block_signals(*widgets: Widget) -> Iterator[None]:
    previous_states = [widget.blockSignals(True) for widget in widgets]
    try:
        yield
    finally:
        for widget, was_blocked in zip(widgets, previous_states, strict=True):
            widget.blockSignals(was_blocked)


def create_timer(milliseconds: int, action: Callable[[], Any], *, once: bool = True) -> Widget:
    timer = qt.QTimer()
    timer.setInterval(milliseconds)
    timer.setSingleShot(once)
    timer.connect("timeout()", action)
    return timer


def _set_line_count(box: Widget, line_count: int) -> None:
    box.setFixedHeight(line_count * (box.fontMetrics().lineSpacing() + 1) + 2)


def _create_container(layout_type: Any, children: Sequence[Widget]) -> Widget:
    container = qt.QWidget()
    layout = layout_type(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(_SPACING)
    for child in children:
        layout.addWidget(child)
    return container
