"""Select the RTDOSE files whose sum is the total dose of a plan."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pydicom.dataset import Dataset

from bayesqa.core.case_warnings import report_warning
from bayesqa.core.errors import InputError
from bayesqa.imaging.dicom.dose import require_absolute_dose
from bayesqa.imaging.dicom.inventory import Instance
from bayesqa.imaging.dicom.parsing import describe_object, get_optional_number, get_text

_TOTAL_TYPES = ("", "PLAN", "MULTI_PLAN")


def select_total_dose(doses: Sequence[Instance], plans: Sequence[Instance], structure_set_uid: str) -> list[Instance]:
    """Return those of `doses` that add up to the only plan total. Raise InputError with the reason if there is none."""
    plans_by_uid = {get_text(plan.attributes, "SOPInstanceUID"): plan.attributes for plan in plans}
    doses = [d for d in doses if structure_set_uid in _get_structure_set_uids(d.attributes, plans_by_uid)] or doses
    groups, errors = defaultdict(list), []
    for dose in doses:
        try:
            require_absolute_dose(dose.attributes)
        except InputError as error:
            errors.append(error)
            continue
        is_effective = get_text(dose.attributes, "DoseType").upper() == "EFFECTIVE"
        groups[_get_plan_uids(dose.attributes), is_effective].append(dose)
    totals: dict[frozenset[str], list[Instance]] = {}
    # A physical dose replaces the effective dose of the same plan.
    for (plan_uids, _), group in sorted(groups.items(), key=lambda entry: not entry[0][1]):
        try:
            totals[plan_uids] = _select_for_plan(group, plans_by_uid.get(min(plan_uids, default="")))
        except InputError as error:
            errors.append(error)
    if not totals:
        raise errors[0]
    # Only a plan sum that includes every other plan is unambiguous.
    plan_sums = [total for total in totals.values() if total[0].attributes.get("DoseSummationType") == "MULTI_PLAN"]
    if len(plan_sums) == 1 and not _get_plan_uids(plan_sums[0][0].attributes):
        return plan_sums[0]
    all_plan_uids = frozenset().union(*(plan_uids for plan_uids, _ in groups))
    if all_plan_uids not in totals or (len(totals) > 1 and frozenset() in totals):
        raise InputError(
            f"The RTDOSE files belong to {len({plan_uids for plan_uids, _ in groups})} plans. "
            "Export the dose of one plan, or the plan sum."
        )
    return totals[all_plan_uids]


def _select_for_plan(doses: list[Instance], plan: Dataset | None) -> list[Instance]:
    by_type = defaultdict(list)
    for dose in doses:
        summation_type = get_text(dose.attributes, "DoseSummationType").upper()
        by_type["PLAN" if summation_type in _TOTAL_TYPES else summation_type].append(dose)
    if len(by_type["PLAN"]) > 1:
        uids = ", ".join(get_text(dose.attributes, "SOPInstanceUID") for dose in by_type["PLAN"])
        raise InputError(f"Different RTDOSE files each hold the plan's total (SOPInstanceUID {uids}). Export one.")
    if by_type["PLAN"]:
        return by_type["PLAN"]
    plan_groups = (plan.get("FractionGroupSequence") or []) if plan else []
    plan_group_numbers = [get_optional_number(group, "FractionGroupNumber") for group in plan_groups]
    group_numbers = Counter(
        get_optional_number(group, "ReferencedFractionGroupNumber")
        for dose in by_type["FRACTION"]
        for group in _get_fraction_groups(dose.attributes) or [Dataset()]
    )
    if len(by_type["FRACTION"]) == 1 and len(plan_groups) < 2 and set(group_numbers) <= {None, 1, *plan_group_numbers}:
        if not plan:
            report_warning(
                f"{describe_object(by_type['FRACTION'][0].attributes)} is one fraction group's dose. "
                "Without its RTPLAN it is taken as the plan's total."
            )
        return by_type["FRACTION"]
    if plan_groups and group_numbers == Counter(plan_group_numbers):
        return by_type["FRACTION"]
    expected_beams = _count_beams(plan_groups, "FractionGroupNumber")
    dose_groups = [group for dose in by_type["BEAM"] for group in _get_fraction_groups(dose.attributes)]
    has_references = all(_get_fraction_groups(dose.attributes) for dose in by_type["BEAM"])
    if (
        expected_beams
        and has_references
        and _count_beams(dose_groups, "ReferencedFractionGroupNumber") == expected_beams
    ):
        return by_type["BEAM"]
    raise InputError(
        f"{describe_object(doses[0].attributes)} has DoseSummationType "
        f"{get_text(doses[0].attributes, 'DoseSummationType')!r} and is only part of the plan's dose. "
        "Export the plan's total, or the RTPLAN with the doses of all its beams or fraction groups."
    )


def _count_beams(groups: Sequence[Dataset], group_keyword: str) -> Counter[tuple[float | None, float | None]]:
    """Count (fraction group number, beam number). Setup beams have a BeamMeterset of zero and deliver no dose."""
    return Counter(
        (get_optional_number(group, group_keyword), get_optional_number(beam, "ReferencedBeamNumber"))
        for group in groups
        for beam in group.get("ReferencedBeamSequence") or []
        if get_optional_number(beam, "BeamMeterset") != 0
    )


def _get_fraction_groups(dose: Dataset) -> list[Dataset]:
    references = dose.get("ReferencedRTPlanSequence") or []
    return [group for reference in references for group in reference.get("ReferencedFractionGroupSequence") or []]


def _get_plan_uids(dose: Dataset) -> frozenset[str]:
    references = dose.get("ReferencedRTPlanSequence") or []
    return frozenset(get_text(reference, "ReferencedSOPInstanceUID") for reference in references) - {""}


def _get_structure_set_uids(dose: Dataset, plans_by_uid: Mapping[str, Dataset]) -> set[str]:
    datasets = [dose, *(plans_by_uid[uid] for uid in _get_plan_uids(dose) if uid in plans_by_uid)]
    references = [item for dataset in datasets for item in dataset.get("ReferencedStructureSetSequence") or []]
    return {get_text(reference, "ReferencedSOPInstanceUID") for reference in references} - {""}
