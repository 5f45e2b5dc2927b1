"""The approved contours of a reviewed cohort, as training cases."""

from dataclasses import dataclass, replace
from pathlib import Path

from bayesqa.core.contour import Contour
from bayesqa.core.errors import InputError
from bayesqa.core.model_card import Task
from bayesqa.core.scan import Scan
from bayesqa.output import result_directory
from bayesqa.output.archive import Archive
from bayesqa.output.record import read_latest_review
from bayesqa.output.reopening import open_scan


@dataclass(frozen=True)
class ReviewedCase:
    name: str
    directory: Path
    review: Path
    approved: tuple[tuple[str, str | None], ...]
    """Each of the model's structures, with the name of its approved contour if it has one."""

    def load_approved_contours(self) -> tuple[Scan, list[Contour | None]]:
        """Return the scan and each structure's contour. One that is not approved is None, meaning unlabeled."""
        scan = open_scan(self.directory, result_directory.read_summary(self.directory))
        contours_by_name = {
            contour.name: contour
            for contour in Archive.from_file(self.review / result_directory.REVIEWED_CONTOURS).contours
        }
        return scan, [
            None if name is None else replace(contours_by_name[name], name=structure_name)
            for structure_name, name in self.approved
        ]


def list_reviewed_cases(cohort: Path) -> tuple[Task, list[ReviewedCase]]:
    """Return the cohort's model card, and the cases whose latest review approves at least one contour."""
    card, cases = None, []
    for directory in result_directory.list_result_directories(cohort):
        review, record = read_latest_review(directory) or (directory, {"contours": ()})
        names = {row["structure"]: row["name"] for row in record["contours"] if row["approved"] and row["structure"]}
        if not names:
            continue
        case_card = Task.from_json(dict(Archive.from_file(directory / result_directory.ARCHIVE).metadata["card"]))
        card = card or case_card
        if (case_card.modality, case_card.structures) != (card.modality, card.structures):
            raise InputError(
                f"{cohort} mixes the results of {card.name} and {case_card.name}, whose structures differ. "
                "Keep each model's results in a separate directory."
            )
        cases.append(
            ReviewedCase(directory.name, directory, review, tuple((s.name, names.get(s.name)) for s in card.structures))
        )
    if card is None:
        raise InputError(
            f"{cohort} has no approved review, and unreviewed contours cannot be training labels. "
            "Open the directory in Slicer's panel and approve some cases first."
        )
    return card, cases
