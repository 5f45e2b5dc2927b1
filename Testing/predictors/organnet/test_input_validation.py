import numpy as np
import pytest

from bayesqa import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.predictors.organnet.input_validation import require_anatomy
from bayesqa.predictors.organnet.posterior import RegionPosterior
from bayesqa.predictors.organnet.predictor import FirstPass


def judge(card, volume_ml, agreement):
    grid = Grid((10, 10, 10), (10.0, 10.0, 10.0), (0.0, 0.0, 0.0))
    gland = np.float32(np.arange(1000) < volume_ml).reshape(grid.shape)
    posterior = RegionPosterior(grid, gland, grid, np.stack([1 - gland, gland]), gland)
    require_anatomy(Scan(gland, grid), card, FirstPass({0: posterior}, agreement))


@pytest.mark.parametrize(("accepted", "refused"), [((40, 0.4), (40, 0.1)), ((300, 0.7), (300, 0.4))])
def test_atypical_volume_requires_higher_localizer_agreement(accepted, refused, prostate_model):
    judge(prostate_model.card, *accepted)
    with pytest.raises(InputError, match="did not find"):
        judge(prostate_model.card, *refused)
