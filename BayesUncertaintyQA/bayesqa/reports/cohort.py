"""A cohort's page: its worklist, with an image of each case's first finding."""

import base64
from collections.abc import Sequence
from pathlib import Path

from bayesqa.core.model_card import Task
from bayesqa.output.result_directory import PREVIEW
from bayesqa.output.worklist import REFUSED, WorklistEntry
from bayesqa.reports.page import write_page

_MAX_IMAGE_COUNT = 300


def write_cohort_report(path: Path, entries: Sequence[WorklistEntry], card: Task) -> None:
    cases = [entry for entry in entries if entry.state != REFUSED]
    previews = {entry.name: entry.folder / PREVIEW for entry in cases[:_MAX_IMAGE_COUNT]}
    write_page(
        path,
        "cohort.html",
        title="Worklist",
        notice=card.notice,
        cases=cases,
        refused=[entry for entry in entries if entry.state == REFUSED],
        previews_base64={
            name: base64.b64encode(file.read_bytes()).decode() for name, file in previews.items() if file.is_file()
        },
    )
