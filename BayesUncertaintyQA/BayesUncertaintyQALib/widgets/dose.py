"""The dose figures of the selected structure, the dose wash and the DVH."""

from collections.abc import Callable

import qt
from slicer.i18n import tr as _

from bayesqa.qa.dose_metrics import DOSE_NOTICE
from BayesUncertaintyQALib.logic import dose
from BayesUncertaintyQALib.logic.display import CaseDisplay
from BayesUncertaintyQALib.logic.plots import DVH
from BayesUncertaintyQALib.logic.structure_list import StructureRow
from BayesUncertaintyQALib.widgets import factories


class DoseSection:
    display: CaseDisplay

    def __init__(self, on_plot_selected: Callable[[str], None]) -> None:
        self.title = factories.create_label(bold=True)
        self.wash = factories.create_check_box(_("Dose wash"), self._toggle_wash)
        self.dvh = factories.create_check_box(
            _("DVH before and after edits"), lambda: on_plot_selected(DVH if self.dvh.checked else "")
        )
        self._wash_caption = factories.create_label()
        self.table = factories.create_table([_("Contour"), _("Mean, Gy"), "D0.03cc, Gy"], 0)
        self.table.selectionMode = qt.QAbstractItemView.NoSelection
        self.widget = factories.create_page(
            factories.create_row(self.wash, self.dvh),
            self._wash_caption,
            self.title,
            self.table,
            factories.create_label(DOSE_NOTICE, small=True),
        )

    def set_display(self, display: CaseDisplay) -> None:
        self.display = display
        self.wash.enabled = self.dvh.enabled = bool(dose.get_dose(display.case))
        self.wash.checked = self.wash.enabled and display.has_dose_wash
        self._update_caption()

    def show_figures(self, row: StructureRow | None) -> None:
        case = self.display.case
        self.title.text, self.table.visible = row.name if row else "", bool(row)
        if not row:
            return
        stored = {
            each.contour: (each.mean_gy, each.d003cc_gy)
            for each in case.summary.doses
            if each.structure == row.structure
        }
        figures = {_("Before edits"): stored.get("current") or dose.compute_segment_dose(case, row.key, "original")}
        if dose.get_dose(case):
            figures[_("Now")] = dose.compute_segment_dose(case, row.key)
        titles = {"tighter": _("Tighter everywhere"), "wider": _("Wider everywhere")}
        figures |= {title: stored[key] for key, title in titles.items() if key in stored}
        factories.populate_table(
            self.table,
            [
                (title, *(factories.format_number(gray, ".1f") for gray in pair or (None, None)))
                for title, pair in figures.items()
            ],
        )

    def _toggle_wash(self) -> None:
        self.display.has_dose_wash = self.wash.checked
        self.display.show_layers()
        self._update_caption()

    def _update_caption(self) -> None:
        text = self.wash.checked and _("The wash runs from blue at {:.0f} Gy to red at {:.0f} Gy.").format(
            *dose.get_wash_range(self.display.case)
        )
        factories.set_label_text(self._wash_caption, text)
