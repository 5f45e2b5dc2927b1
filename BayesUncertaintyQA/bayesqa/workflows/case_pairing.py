"""Pairs the contour sets of a reference and of one or more vendors by case, and reads each pair."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from pathlib import Path

from bayesqa.core.contour import Contour
from bayesqa.core.dose import Dose
from bayesqa.core.errors import InputError
from bayesqa.core.geometry import Grid
from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom import is_dicom
from bayesqa.imaging.dicom.contour_sets import create_blank_scan, read_rtstructs_without_scan, read_set_header
from bayesqa.imaging.dicom.dose import read_total_dose
from bayesqa.imaging.dicom.dose_selection import select_total_dose
from bayesqa.imaging.dicom.inventory import read_instance
from bayesqa.imaging.dicom.series import Series
from bayesqa.imaging.dicom.volume import read_series
from bayesqa.imaging.files import get_image_extension, get_image_stem, list_visible_files
from bayesqa.imaging.read_scan import read_scan
from bayesqa.metrics.contour_scores import extend_lattice
from bayesqa.output.privacy import Header, get_public_name, read_patient_headers
from bayesqa.workflows.contour_sources import ContourSource, get_case_name
from bayesqa.workflows.redaction import Redactor, find_shared_affix


@dataclass
class CaseSources:
    """All sets found for one case. More than one in a list makes that comparison ambiguous."""

    references: list[ContourSource] = field(default_factory=list)
    tests: dict[str, list[ContourSource]] = field(default_factory=dict)
    """By vendor."""

    @property
    def sources(self) -> list[ContourSource]:
        return [*self.references, *(source for sources in self.tests.values() for source in sources)]


def group_by_case(
    references: Sequence[ContourSource], tests: Mapping[str, Sequence[ContourSource]]
) -> list[CaseSources]:
    """DICOM sets are paired by patient and scan; any others by their name in the cohort directory."""
    cohorts = [references, *tests.values()]
    sources = [source for cohort in cohorts for source in cohort]
    is_dicom_only = all(source.header or source.error for source in sources) and any(s.header for s in sources)
    is_single_case = all(len(cohort) == 1 for cohort in cohorts) and (
        any(source.header for source in sources) or len({s.case_name.casefold() for s in sources} - {""}) < 2
    )
    # The series decides only within a frame of reference that has several sets: re-exports often change its UID.
    repeated_frames = {
        frame_key
        for cohort in cohorts
        for frame_key, set_count in Counter(source.header.frame_key for source in cohort if source.header).items()
        if set_count > 1
    }

    def get_key(source: ContourSource) -> str:
        if is_single_case:
            return ""
        if is_dicom_only and (header := source.header):
            return header.frame_key + (header.series_key if header.frame_key in repeated_frames else "")
        return (source.case_name or get_image_stem(source.path)).casefold()

    cases: dict[str, CaseSources] = {}
    for source in sorted(references, key=lambda source: source.path):
        cases.setdefault(get_key(source), CaseSources()).references.append(source)
    for vendor, cohort in tests.items():
        for source in sorted(cohort, key=lambda source: source.path):
            cases.setdefault(get_key(source), CaseSources()).tests.setdefault(vendor, []).append(source)
    return list(cases.values())


def name_cases(cases: Sequence[CaseSources]) -> dict[str, CaseSources]:
    """Name each case after its file or directory, or by a pseudonym if that contains a DICOM patient identifier."""
    named: dict[str, CaseSources] = {}
    for case in cases:
        source = case.sources[0]
        name = source.case_name or get_case_name(source.path.absolute(), source.path.absolute().parent)
        set_headers = [each.header for each in case.sources if each.header]
        headers: list[Header] = [each.patient | {"SeriesInstanceUID": each.frame_key} for each in set_headers]
        headers += read_patient_headers(each.path for each in case.sources if not each.header)
        # The identifiers in a damaged file are unknown.
        name = "unreadable" if source.error and source.path.is_file() else get_public_name(name, headers) or "case"
        candidates = chain([name], (f"{name}-{number}" for number in count(2)))
        named[next(each for each in candidates if each not in named)] = case
    return named


def find_case_entry(path: Path, case: CaseSources, *, is_cohort: bool) -> Path | None:
    """The scan or dose of `case`: the entry of the directory `path` with its name, or else for one case `path`."""
    names = {source.case_name.casefold() for source in case.sources}
    for entry in sorted(path.iterdir()) if path.is_dir() else ():
        # nnU-Net appends the channel number to a scan's name.
        name = get_case_name(entry, path).casefold()
        if names & {name, re.sub(r"_0000$", "", name)}:
            return entry
    return None if is_cohort else path


@dataclass
class CaseReader:
    """Reads the sets of one case. The scan is read once, and only if it is needed."""

    scan_source: Path | Series | None = None
    dose_files: Sequence[Path] = ()

    @cached_property
    def scan(self) -> Scan | None:
        if isinstance(self.scan_source, Series):
            return read_scan(read_series(self.scan_source, "The scan"))
        return read_scan(self.scan_source) if self.scan_source else None

    def read_pair(self, test: ContourSource, reference: ContourSource) -> tuple[list[Contour], list[Contour]]:
        sources = (test, reference)
        if error := test.error or reference.error:
            raise InputError(error)
        if test.header and reference.header and test.header.frame_key != reference.header.frame_key:
            raise InputError(
                f"{test.path.name} and {reference.path.name} differ in PatientID or FrameOfReferenceUID. "
                "Give two sets that were drawn on one scan."
            )
        scan = self.scan if test.header or reference.header else None
        contours = {source.path: source.read_contours(scan) for source in sources if scan or not source.is_rtstruct}
        if paths := [source.path for source in sources if source.path not in contours]:
            grids = (each.grid for listed in contours.values() for each in listed if not each.is_empty)
            lattice = next(map(extend_lattice, grids), None)
            contours.update(zip(paths, read_rtstructs_without_scan(paths, lattice), strict=True))
        return contours[test.path], contours[reference.path]

    def read_dose(self, reference: ContourSource) -> Dose | None:
        if len(self.dose_files) == 1 and get_image_extension(self.dose_files[0]):
            image = read_scan(self.dose_files[0])
            return Dose(image.voxels.astype("float32"), image.grid)
        for path in self.dose_files:
            if reference.header and read_set_header(path).frame_key != reference.header.frame_key:
                raise InputError(f"{path} differs from the contours in PatientID or FrameOfReferenceUID.")
        blank_scan = create_blank_scan(Grid((1, 1, 1), (1.0, 1.0, 1.0)))
        return read_total_dose(self.dose_files, blank_scan, str(reference.path))


def find_dose_files(path: Path) -> list[Path]:
    """The dose image at or in `path`, or else the RTDOSE files there whose sum is the plan's total."""
    files = list_visible_files(path) if path.is_dir() else [path]
    images = [file for file in files if get_image_extension(file)]
    instances = [read_instance(file) for file in files if file not in images and is_dicom(file)]
    doses, plans = ([each for each in instances if each.attributes.Modality == name] for name in ("RTDOSE", "RTPLAN"))
    if doses:
        return [dose.path for dose in select_total_dose(doses, plans, "")]
    if len(images) != 1:
        raise InputError(f"--dose {path} holds no RTDOSE and {len(images)} image files; expected 1 dose.")
    return images


def create_redactor(sources: Sequence[ContourSource]) -> Redactor:
    """For the identifiers in the headers, file names and directory names of `sources`."""
    headers = [source.header.patient for source in sources if source.header]
    path_names = [
        name
        for source in sources
        for name in (
            source.case_name,
            *source.path.absolute().parts[-2:],
            find_shared_affix([get_image_stem(path) for path in source.mask_files]),
        )
    ]
    return Redactor.from_identifiers(headers, path_names)
