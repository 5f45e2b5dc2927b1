"""Refuse scans on which a model could only give confident nonsense."""

from typing import TYPE_CHECKING

import numpy as np

from bayesqa.core.errors import UnsuitableScanError
from bayesqa.core.model_card import ModelCard
from bayesqa.core.prediction import Prediction
from bayesqa.core.scan import Scan
from bayesqa.imaging.modality import is_in_hounsfield_units
from bayesqa.predictors.organnet.posterior import compute_label_map
from bayesqa.qa.quality import is_low_agreement, is_usual_volume

if TYPE_CHECKING:
    from bayesqa.predictors.organnet.predictor import FirstPass

_MAX_MUTUAL_INFORMATION = 0.08
"""As a mean within the contours. Held-out prostates stay under 0.02."""


def require_modality(scan: Scan, card: ModelCard) -> None:
    declared = scan.header.get("Modality", card.modality)
    if declared != card.modality:
        raise UnsuitableScanError(
            f"{scan.name} is a {declared} series, and {card.name} is for {card.modality}. Choose another model."
        )
    if card.modality == "CT" and not is_in_hounsfield_units(scan.voxels):
        raise UnsuitableScanError(
            f"{scan.name} does not look like a CT in Hounsfield units, and {card.name} is for CT. "
            "Choose an MR model, or export the CT again with its rescale slope and intercept."
        )
    if card.modality == "MR" and "Modality" not in scan.header and is_in_hounsfield_units(scan.voxels):
        raise UnsuitableScanError(f"{scan.name} looks like a CT, and {card.name} is for MR. Choose a CT model.")


def require_anatomy(scan: Scan, card: ModelCard, first: "FirstPass") -> None:
    """The limit comes from the model's own validation, so a model too weak to tell has none."""
    limit = card.calibration.min_locator_agreement
    volume_ml = sum(
        np.count_nonzero(compute_label_map(p.probabilities)) * p.grid.voxel_ml for p in first.posteriors.values()
    )
    if is_usual_volume(volume_ml, sum(prior.volume_ml for prior in card.plan.priors)):
        limit /= 2  # At an unfamiliar clinic the locator can be poor where the contour is good.
    if first.locator_agreement < limit:
        raise _create_not_found_error(scan, card)


def require_sample_agreement(scan: Scan, card: ModelCard, prediction: Prediction) -> None:
    """Refuse a scan with a low localizer agreement on which the samples contradict each other too."""
    if not is_low_agreement(prediction.locator_agreement, card):
        return
    information = np.concatenate([each.mutual_information[each.mask] for each in prediction.structures])
    if information.size and information.mean() > _MAX_MUTUAL_INFORMATION:
        raise _create_not_found_error(scan, card)


def _create_not_found_error(scan: Scan, card: ModelCard) -> UnsuitableScanError:
    names = ", ".join(structure.name for structure in card.structures)
    return UnsuitableScanError(
        f"{card.name} did not find its structures ({names}) in {scan.name}. "
        "Check that the scan shows that body part, in the sequence and orientation that the model is for."
    )
