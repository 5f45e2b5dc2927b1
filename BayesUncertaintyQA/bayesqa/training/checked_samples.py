"""Samples for the error model of `check`: other sources' contours, with a prediction as the second opinion."""

from collections.abc import Sequence

from bayesqa.core.contour import Contour
from bayesqa.core.prediction import Prediction
from bayesqa.core.scan import Scan
from bayesqa.qa.opinions import match_inferior_ends
from bayesqa.qa.outline_errors import Opinion
from bayesqa.qa.rules import resample_to_scan
from bayesqa.training.error_fitting import ErrorSample


def collect_checked_samples(
    scan: Scan,
    prediction: Prediction,
    reference: Sequence[Contour | None],
    other_contours: Sequence[Sequence[Contour | None]],
    modality: str,
) -> list[ErrorSample]:
    """The reference itself is checked too, so that the model learns what a correct contour looks like."""
    axial, samples = scan.grid.reorient_to_lps(), []
    for contours in [*other_contours, reference] if other_contours else []:
        for predicted, contour, truth in zip(prediction.structures, contours, reference, strict=True):
            if (
                not (contour and truth and predicted.mask.any())
                or (checked := resample_to_scan(contour, axial)).is_empty
            ):
                continue
            name = predicted.structure.name
            opinions = [Opinion("", predicted.contour, predicted), Opinion("", resample_to_scan(truth, axial))]
            checked, (opinion, expert) = match_inferior_ends(name, checked, opinions)
            samples.append(ErrorSample.from_opinion(name, checked, opinion, expert.contour, axial, modality))
    return samples
