"""Find each case's contour set or prediction in one source of `--against`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bayesqa.checking.cases import CheckInput
from bayesqa.checking.opinion_sources import get_source_name, read_source
from bayesqa.core.case_warnings import report_warning
from bayesqa.core.errors import InputError
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.contour_sets import SetHeader, parse_set_header
from bayesqa.imaging.dicom.contours import CONTOUR_MODALITIES
from bayesqa.imaging.dicom.inventory import read_instances, remove_copies
from bayesqa.imaging.directories import list_directory_tree
from bayesqa.imaging.files import get_image_extension
from bayesqa.predictors.external.sources import is_npz
from bayesqa.qa.opinions import OpinionSource
from bayesqa.workflows.contour_sources import find_contour_sources, get_case_name


@dataclass(frozen=True)
class SourceDirectory:
    path: Path
    number: int
    """Its position among the sources, from 1."""
    is_cohort: bool
    """If false, `path` is the one case's set, or holds an entry with that case's name."""

    def find_sets(self, case: CheckInput) -> list[Path]:
        """DICOM sets are matched by patient and frame of reference, and others by the case's name."""
        case_header = next((parse_set_header(each.attributes) for each in read_instances([case.contours])), None)
        if case_header and self.path.is_dir() and (paths := self._find_dicom_sets(case_header, case.contours)):
            return paths
        if not self.is_cohort and self.path.is_file():
            return [self.path]
        for name in (case.name, *case.aliases):
            if entries := self._entries_by_name.get(name.casefold()):
                # nnU-Net writes a label map beside its probabilities.
                entries = [entry for entry in entries if is_npz(entry)] or entries
                if self.is_cohort or len(self._entries_by_name) == 1 or is_npz(entries[0]):
                    return entries
        return [] if self.is_cohort else [self.path]

    def select_single_set(self, cases: Sequence[CheckInput]) -> "SourceDirectory":
        """For cases that share one scan: `path` may itself be that scan's set."""
        if not self.is_cohort or any(map(self.find_sets, cases)):
            return self
        with suppress(InputError):
            if self.path.is_file() or not any(each.case_name for each in find_contour_sources(self.path)):
                return replace(self, is_cohort=False)
        return self

    def require_any_set(self, cases: Sequence[CheckInput]) -> None:
        if not any(map(self.find_sets, cases)):
            raise InputError(
                f"--against {self.path} has a set for none of the cases. Give a directory with a file or subdirectory "
                "named after each case, or with DICOM sets in the cases' frames of reference."
            )

    def read_source(self, case: CheckInput, scan: Scan) -> OpinionSource | None:
        name, paths = get_source_name(self.path, self.number, scan), self.find_sets(case)
        if len(paths) > 1:
            raise InputError(f"--against {name} holds {len(paths)} contour sets for this case; expected 1.")
        if not paths:
            report_warning(f"{name} has no contour set for this case, and gives no opinion.")
            return None
        return read_source(paths[0], scan, name)

    def _find_dicom_sets(self, case_header: SetHeader, case_path: Path) -> list[Path]:
        in_frame = {
            path: header
            for path, header in self._dicom_sets.items()
            if header.frame_key == case_header.frame_key and path.resolve() != case_path.resolve()
        }
        return [path for path, header in in_frame.items() if header.series_key == case_header.series_key] or [*in_frame]

    @cached_property
    def _dicom_sets(self) -> dict[Path, SetHeader]:
        instances = read_instances(list_directory_tree(self.path).files)
        sets = remove_copies(each for each in instances if each.attributes.Modality in CONTOUR_MODALITIES)
        return {each.path: parse_set_header(each.attributes) for each in sets}

    @cached_property
    def _entries_by_name(self) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        for entry in sorted(self.path.iterdir()) if self.path.is_dir() else ():
            if entry.is_dir() or get_image_extension(entry) or entry.suffix.lower() in (".dcm", ".npz"):
                entries.setdefault(get_case_name(entry, self.path).casefold().removesuffix(".npz"), []).append(entry)
        return entries
