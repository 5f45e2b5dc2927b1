"""Every feature through Python and the command, on a small and a large input."""

import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import SimpleITK as sitk

import bayesqa
from bayesqa.checking import check
from bayesqa.core.contour import masks_to_label_map
from bayesqa.core.geometry import resample_array
from bayesqa.datasets.dataset import read_dataset
from bayesqa.imaging.read_scan import read_scan
from bayesqa.output.reopening import open_case
from bayesqa.qa.assessment import assess_prediction
from benchmarks.timing import measure_command, measure_seconds, print_row, print_table_header

CLINICAL = (512, 512, 160), (0.98, 0.98, 2.5)
TENFOLD = (1024, 1024, 400), (0.49, 0.49, 1.0)
COLD, WARM, MEMORY = "Command: `segment`, cold start", "Command: one more scan in a batch", "Peak MB"
_MIN_REPEATED_SECONDS = 4


def write_case(dataset, directory, geometry=None):
    """The first test case. `geometry` resamples it to a clinic's size, with noise so that it compresses as one does."""
    scan, contours = dataset.load_case(dataset.get_split("test")[0])
    if geometry:
        grid = scan.grid.create_centered_grid(scan.grid.center, *geometry)
        voxels = resample_array(scan.voxels, scan.grid, grid, linear=True, fill=-1000).astype(np.int16)
        voxels += np.random.default_rng(0).integers(-15, 16, grid.shape, np.int16)
        scan = replace(scan, voxels=voxels, grid=grid)
    directory.mkdir()
    sitk.WriteImage(scan.grid.create_image(scan.voxels), directory / "scan.nii.gz")
    sitk.WriteImage(scan.grid.create_image(masks_to_label_map(contours, scan.grid)), directory / "labels.nii.gz")
    return scan, contours


def measure_call(call):
    """The median of three runs, or one run of a slow call."""
    first = measure_seconds(call, 1, warm=False)
    return first if first > _MIN_REPEATED_SECONDS else measure_seconds(call, warm=False)


def time_case(name, dataset, directory, geometry, batch_size, device):
    model = bayesqa.load_model(name)
    scan, contours = write_case(dataset.map_to_structures(model.card.structures), directory, geometry)
    path, labels = directory / "scan.nii.gz", directory / "labels.nii.gz"
    result = bayesqa.segment(path, model, device=device)
    outputs, options = (directory / f"out{n}" for n in count()), ["--model", name, "--device", device, "-o"]
    saved = result.save(next(outputs))
    copies = [shutil.copy(path, directory / f"copy{number}.nii.gz") for number in range(batch_size)]
    cold, memory = min(measure_command("segment", path, *options, next(outputs)) for _ in range(2))
    batch, _ = measure_command("segment", *copies, *options, next(outputs))
    return {
        "Python: read the scan": measure_call(lambda: read_scan(path)),
        "Python: `segment`": measure_call(lambda: bayesqa.segment(scan, model, device=device)),
        "Python: of which the findings": measure_call(lambda: assess_prediction(scan, model.card, result.prediction)),
        "Python: `check`": measure_call(lambda: check(scan, list(filter(None, contours)), model, device=device)),
        "Python: write all files": measure_call(lambda: result.save(next(outputs))),
        "Python: reopen the result": measure_call(lambda: open_case(saved)),
        "Command: `check`": measure_command("check", path, labels, *options, next(outputs))[0],
        COLD: cold,
        WARM: (batch - cold) / (batch_size - 1),
        MEMORY: memory,
    }


def run_benchmark(data, directory, device, baseline):
    prostate, head_neck = (read_dataset(data / name) for name in ("prostatex", "head-neck-oars"))
    small = time_case("prostate-mr", prostate, directory / "small", None, 13, device)
    large = time_case("head-neck-ct", head_neck, directory / "large", CLINICAL, 4, device)
    print_table_header("Features, in seconds", "Feature", "Prostate MR", "CT, 512 x 512 x 160")
    for feature in small:
        print_row(feature, small[feature], large[feature])
    for feature in (COLD, WARM):
        print_row(f"{feature}: times faster than the textbook", baseline / small[feature], baseline / large[feature])

    print_table_header("Other commands", "Run", "Seconds", "Peak MB")
    write_case(head_neck, directory / "tenfold", TENFOLD)
    options = ["--device", device, "--model"]
    tenfold = ["segment", directory / "tenfold/scan.nii.gz", "-o", directory / "out", *options, "head-neck-ct"]
    print_row("`segment`, a CT with ten times the voxels", *measure_command(*tenfold))
    for argument in ("--help", "models"):
        print_row(f"`bayesqa {argument}`", *min(measure_command(argument) for _ in range(3)))
    evaluation = ["evaluate", data / "prostate-mr", "-o", directory / "scores", *options, "prostate-mr"]
    print_row("`evaluate`, 10 prostate scans", *measure_command(*evaluation))


def run_training(data, directory, device):
    """On a few cases, and on ten times as many."""
    print_table_header("Training for 20 steps, calibration included", "Cases", "Seconds", "Peak MB")
    images = sorted((data / "prostate-mr/imagesTr").iterdir())
    for case_count in (4, 40):
        cases = directory / f"cases{case_count}"
        for image in images[:case_count]:
            label = image.parents[1] / "labelsTr" / image.name.replace("_0000", "")
            for kind, file in (("images", image), ("labels", label)):
                (cases / kind).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, cases / kind / label.name)
        options = ["--from", "prostate-mr", "--steps", 20, "--device", device, "-o", directory / f"model{case_count}"]
        print_row(case_count, *measure_command("train", cases, *options))
