"""Try the prostate model on a synthetic scan, with no download.

It generates a T2 pelvis, segments it, scores it against its reference contour and writes an image of the result.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bayesqa.cli.options import Scores, add_computing, add_output
from bayesqa.core.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    add_output(parser, "the scan, its result and the image (default: %(default)s)", Path("bayesqa-demo"))
    add_computing(parser)


def run_command(options: Namespace, progress: Progress) -> Scores:
    from bayesqa import cli
    from bayesqa.demo.files import write_phantom
    from bayesqa.imaging.read_scan import get_scan_name
    from bayesqa.output.reopening import open_case
    from bayesqa.reports.poster import write_poster

    scan, reference_path = write_phantom(options.output)
    arguments = [f"--{name}={getattr(options, name)}" for name in ("output", "seed", "device")]
    arguments += ["--model=prostate-mr", f"--reference={reference_path}", *["--overwrite"] * options.overwrite]
    scores = cli.run(["segment", *arguments, "--", str(scan)], progress)
    image_path = scan.with_name(f"{get_scan_name(scan)}.png")
    write_poster(image_path, open_case(str(scores["first_result"])).result)
    print(f"Picture: {image_path}")
    return scores | {"picture": str(image_path)}
