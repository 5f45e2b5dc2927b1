"""Another model's probabilities, from files."""

from bayesqa.demo.phantom import draw_phantom
from bayesqa.metrics.overlap import compute_dice
from BayesUncertaintyQALib.selftest.driver import PanelDriver
from BayesUncertaintyQALib.selftest.predictions import write_ensemble
from BayesUncertaintyQALib.widgets.start import ASSESS


def run_test(driver: PanelDriver) -> None:
    scan, gland = draw_phantom()
    expected = gland.resample_to(scan.grid)
    driver.select_source(ASSESS)
    driver.load_phantom()
    driver.start.predictions.addItems(list(map(str, write_ensemble(driver.directory))))
    driver.start.update_widgets()
    driver.check_layout("start-assess")
    driver.start_run()
    driver.start.predictions.clear()
    assert compute_dice(driver.export_mask(), expected) > 0.85
    assert len(driver.case.summary.findings) > 1
    assert "not calibrated" in driver.decisions.legend.text
    driver.check_layout("assessment")
