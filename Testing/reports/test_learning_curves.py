from PIL import Image

from bayesqa.reports.learning_curves import write_learning_curves


def test_learning_curves_include_every_term(tmp_path):
    curves = [
        {"network": "locator", "step": 1, "loss": 0.5},
        {"network": "network", "step": 2, "loss": 0.25, "kl": 0.1},
    ]
    write_learning_curves(tmp_path, curves)
    lines = (tmp_path / "learning_curves.csv").read_text().splitlines()
    assert lines == ["network,step,loss,kl", "locator,1,0.5,", "network,2,0.25,0.1"]
    with Image.open(tmp_path / "learning_curves.png") as picture:
        assert picture.convert("L").getextrema() == (0, 255)
