"""`bayesqa compare` on 19 organs by two observers: its Dice values, and its time beside two peers.

Run it from Testing/, after `pip install platipy surface-distance`: python -m benchmarks.compare
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import surface_distance
from platipy.imaging.label import comparison as platipy

import bayesqa
from bayesqa.imaging.read_contours import read_contours
from bayesqa.metrics.contour_scores import align_contours
from bayesqa.metrics.overlap import MaskPair
from benchmarks.cpu_time import measure_call, measure_command
from benchmarks.timing import print_row, print_table_header

DATA = Path(os.environ.get("BAYESQA_DATA", Path(__file__).resolve().parents[3] / "shared" / "data"))
TEST, REFERENCE = DATA / "second-observer" / "head-neck-oars", DATA / "head-neck-oars"
TOLERANCE_MM = 2.0
PARTLY_IDENTICAL_CASES = ("0522c0014", "0522c0457")
TIMED_CASES = ("0522c0017", "0522c0057", "0522c0226")
np.Inf = np.inf  # noqa: NPY201 - surface-distance 0.1 predates NumPy 2.


def score_with_surface_distance(test, reference, spacing):
    distances = surface_distance.compute_surface_distances(reference, test, spacing)
    return (
        surface_distance.compute_dice_coefficient(reference, test),
        surface_distance.compute_surface_dice_at_tolerance(distances, TOLERANCE_MM),
        surface_distance.compute_robust_hausdorff(distances, 95),
        np.mean(surface_distance.compute_average_surface_distance(distances)),
    )


def score_with_platipy(test, reference):
    return (
        platipy.compute_metric_dsc(reference, test),
        platipy.compute_surface_dsc(reference, test, TOLERANCE_MM),
        platipy.compute_surface_metrics(reference, test),
    )


def score_masks(test, reference, spacing):
    pair = MaskPair(test, reference, spacing)
    return pair.dice, pair.compute_surface_dice(TOLERANCE_MM), pair.hd95_mm, pair.mean_surface_distance_mm


def print_observer_dice():
    comparison = bayesqa.compare(TEST, REFERENCE)
    included = {case.name for case in comparison.cases if case.paths[0].name not in PARTLY_IDENTICAL_CASES}
    rows = [each for each in comparison.scores if each["case"] in included]
    organs = sorted({each["structure"].removesuffix("_left").removesuffix("_right") for each in rows})
    groups = {organ: (organ, f"{organ}_left", f"{organ}_right") for organ in organs}
    groups["the paper's six"] = sum((groups[o] for o in ("brainstem", "mandible", "parotid", "submandibular")), ())
    groups["all 19"] = comparison.structures
    means = {name: np.mean([r["dice"] for r in rows if r["structure"] == name]) for name in comparison.structures}
    print_table_header("Second observer", "Organ", "Mean of its structures' mean Dice")
    for name, structures in groups.items():
        print_row(name, f"{np.mean([means[structure] for structure in structures if structure in means]):.4f}")


def time_case(case, scratch):
    """The peers get masks that are already cropped to each organ, which is their fastest input."""
    sources = (TEST / case, REFERENCE / case / "structures")
    tests, references = ({contour.name: contour for contour in read_contours(source)} for source in sources)
    masks, images, paths = [], [], []
    for name in sorted(tests.keys() & references.keys()):
        aligned = align_contours(tests[name], references[name])
        grid = aligned.grid.crop_to_box(tuple(slice(-2, length + 2) for length in aligned.grid.shape))
        masks.append((tests[name].resample_to(grid), references[name].resample_to(grid), grid.spacing_zyx))
        images.append([grid.create_image(mask) for mask in masks[-1][:2]])
        paths.append([scratch / case / role / f"{name}.nii.gz" for role in ("test", "reference")])
        for image, path in zip(images[-1], paths[-1], strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(image, path)

    def read_and_score_with_surface_distance():
        for pair in paths:
            test, reference = map(sitk.ReadImage, pair)
            arrays = (sitk.GetArrayFromImage(image).view(bool) for image in (test, reference))
            score_with_surface_distance(*arrays, test.GetSpacing()[::-1])

    directories = [path.parent for path in paths[0]]
    times = [
        measure_call(lambda: [score_masks(*each) for each in masks], 3),
        measure_call(lambda: [score_with_surface_distance(*each) for each in masks], 3),
        measure_call(lambda: [score_with_platipy(*each) for each in images]),
        measure_call(lambda: bayesqa.compare(*directories), 3),
        measure_call(read_and_score_with_surface_distance, 3),
        measure_command("compare", *directories, "-o", scratch / case / "report"),
    ]
    print_row(len(masks), *times[:3], min(times[1:3]) / times[0], *times[3:5], times[4] / times[3], times[5])
    return masks, images


def print_agreement(masks, images):
    print_table_header(
        "Agreement with the peers, last case", "Measure", "Peer", "Mean here", "Mean there", "Largest difference"
    )
    actual = np.array([score_masks(*each) for each in masks])
    expected = np.array([score_with_surface_distance(*each) for each in masks])
    names = ("Dice", "surface Dice", "HD95", "mean surface distance")
    rows = [(name, "surface-distance", actual[:, i], expected[:, i]) for i, name in enumerate(names)]
    lengths = np.array([MaskPair(*each).compute_added_path_length(0) for each in masks])
    peer_lengths = np.array([platipy.compute_metric_total_apl(reference, test, 0) for test, reference in images])
    for name, peer, first, second in [*rows, ("added path length at 0 mm", "platipy", lengths, peer_lengths)]:
        print_row(name, peer, float(first.mean()), float(second.mean()), float(np.abs(first - second).max()))


if __name__ == "__main__":
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    print_observer_dice()
    print_table_header(
        "CPU seconds for one case",
        *("Organs", "Four metrics", "surface-distance", "platipy", "Ratio"),
        *("bayesqa.compare from files", "surface-distance from files", "Ratio", "Command with report"),
    )
    with tempfile.TemporaryDirectory() as directory:
        results = [time_case(case, Path(directory)) for case in TIMED_CASES]
    print_agreement(*results[-1])
