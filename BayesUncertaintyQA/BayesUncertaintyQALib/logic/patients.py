"""The patient of a scan. As after Slicer's DICOM import, the name is an item of the subject hierarchy."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import slicer

from bayesqa.core.scan import Scan
from bayesqa.imaging.dicom.discovery import format_patient
from bayesqa.imaging.modality import get_modality
from bayesqa.output.privacy import get_public_name
from bayesqa.worker.dicom_jobs import SeriesLocation
from BayesUncertaintyQALib.logic.framing import SOFT_TISSUE_WINDOW_HU, compute_percentile_window
from BayesUncertaintyQALib.logic.views import set_window
from BayesUncertaintyQALib.logic.volumes import MODULE, Node, add_scan, volume_to_scan

_SERIES_ATTRIBUTE = f"{MODULE}.series"


def add_patient_scan(scene: Any, scan: Scan) -> Node:
    volume, hierarchy = add_scan(scene, scan), scene.GetSubjectHierarchyNode()
    is_ct = get_modality(scan) == "CT"
    set_window(volume, SOFT_TISSUE_WINDOW_HU if is_ct else compute_percentile_window(scan.voxels))
    if scan.source and "SeriesInstanceUID" in scan.header:
        volume.SetAttribute(_SERIES_ATTRIBUTE, json.dumps([str(scan.source), scan.header["SeriesInstanceUID"]]))
    if scan.header:
        patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), format_patient(scan.header))
        item = hierarchy.CreateItem(hierarchy.CreateStudyItem(patient, scan.header.get("StudyDate") or "Study"), volume)
        hierarchy.SetItemAttribute(item, "DICOM.Modality", scan.header.get("Modality", ""))
    return volume


def find_series_location(volume: Node) -> SeriesLocation | None:
    """Return the DICOM files of a scan that this module or Slicer's DICOM module loaded. None for any other scan."""
    if stored := volume.GetAttribute(_SERIES_ATTRIBUTE):
        directory, uid = json.loads(stored)
        return SeriesLocation(Path(directory), uid)
    hierarchy, database = volume.GetScene().GetSubjectHierarchyNode(), getattr(slicer, "dicomDatabase", None)
    uid = hierarchy.GetItemUID(hierarchy.GetItemByDataNode(volume), "DICOM")
    files = database.filesForSeries(uid) if uid and database and database.isOpen else ()
    return SeriesLocation(Path(os.path.commonpath([Path(file).parent for file in files])), uid) if files else None


def get_patient_label(volume: Node) -> str | None:
    hierarchy = volume.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(volume)
    patient = item and hierarchy.GetItemAncestorAtLevel(item, "Patient")
    return hierarchy.GetItemName(patient) if patient else None


def get_public_scan(volume: Node) -> Scan:
    """Return the scan for a record or a report, under a pseudonym if the node's name identifies its patient."""
    return replace(volume_to_scan(volume), name=get_public_node_name(volume, volume))


def get_public_node_name(node: Node, volume: Node) -> str:
    """Return the name of `node`, or a pseudonym if it identifies the patient of the scan `volume`."""
    header = {**volume_to_scan(volume).header, "PatientName": get_patient_label(volume) or ""}
    return get_public_name(node.GetName(), [header])
