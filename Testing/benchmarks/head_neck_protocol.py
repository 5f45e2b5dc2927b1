"""Write the shipped head-and-neck ranges from the train and val cases of head-neck-oars.

Run it from Testing/: python -m benchmarks.head_neck_protocol DATA_DIRECTORY
"""

import math
import sys
from dataclasses import replace
from pathlib import Path

from bayesqa.datasets.approved_cases import find_approved_cases
from bayesqa.qa.measures import MEASURES, MeasurementKey
from bayesqa.qa.protocol import DEFAULT_PROTOCOL_PATH, Protocol, write_protocol
from bayesqa.qa.protocol_learner import ProtocolLearner

COCHLEA_VOLUME_ALLOWANCE = 5
MIN_BRAINSTEM_ML = 10


def learn_general_protocol(cases):
    """Learn from `(scan, contours)` pairs, and drop what is specific to one clinic or to cropped scans."""
    learner = ProtocolLearner()
    for scan, contours in cases:
        learner.add_case(scan, contours)
    ranges = {key: limits for key, limits in learner.build_protocol().ranges.items() if is_general(key)}
    # Many clinics and tools contour the whole canal under the name of the cord.
    for measure in ("cross_section_mm2", "hu_p90"):
        cord_key, canal_key = MeasurementKey("spinal_cord", measure), MeasurementKey("spinal_canal", measure)
        ranges[cord_key] = replace(ranges[cord_key], maximum=max(ranges[cord_key].maximum, ranges[canal_key].maximum))
    # These cases contour the cochlea as a 5 mm disc. Other conventions take its whole bony cavity, or the inner ear.
    for key in [key for key in ranges if key.structure.startswith("cochlea") and not key.other]:
        if key.measure == "volume_ml":
            ranges[key] = replace(ranges[key], maximum=round(COCHLEA_VOLUME_ALLOWANCE * ranges[key].maximum, 2))
        elif key.measure not in ("hu_p90", "level_mm"):
            del ranges[key]
    # Clinics end these organs at different heights, most of all the brainstem.
    for name in ("brainstem", "mandible", "parotid_left", "parotid_right"):
        ranges[MeasurementKey(name, "height_mm")] = replace(
            ranges[MeasurementKey(name, "height_mm")], minimum=-math.inf
        )
    key = MeasurementKey("brainstem", "volume_ml")
    ranges[key] = replace(ranges[key], minimum=MIN_BRAINSTEM_ML)
    return Protocol((), ranges)


def is_general(key):
    """The length and the centroid of the cord and the canal depend on the scan range."""
    is_spinal = any(name.startswith("spinal") for name in key.structures)
    return not is_spinal or key.measure == "cross_section_mm2" or MEASURES[key.measure].check == "CT numbers"


if __name__ == "__main__":
    approved_cases, _ = find_approved_cases(Path(sys.argv[1]) / "head-neck-oars")
    write_protocol(DEFAULT_PROTOCOL_PATH, learn_general_protocol(case.read() for case in approved_cases))
