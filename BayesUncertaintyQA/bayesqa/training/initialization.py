"""The card and the networks that a new run starts from."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from safetensors.torch import load_file

from bayesqa.core.calibration import Calibration
from bayesqa.core.methods import METHODS
from bayesqa.core.model_card import FAILURE_TOLERANCE_MM, ModelCard
from bayesqa.datasets.dataset import Dataset
from bayesqa.predictors.model_directory import WEIGHTS_FILE, Model
from bayesqa.predictors.organnet.network.weights import Networks
from bayesqa.training.fingerprint import CaseFingerprint
from bayesqa.training.options import TrainingOptions
from bayesqa.training.planning import make_plan
from bayesqa.version import __version__


def create_initial_card(
    name: str,
    dataset: Dataset,
    fingerprints: Sequence[CaseFingerprint],
    signatures: Sequence[str],
    options: TrainingOptions,
    parent: Model | None,
) -> ModelCard:
    task = (dataset.structures, dataset.modality)
    is_same_task = parent is not None and (parent.card.structures, parent.card.modality) == task
    keeps_plan = is_same_task and not (options.spacing_mm or options.patch)
    plan = (
        parent.card.plan
        if parent and keeps_plan
        else make_plan(fingerprints, dataset.structures, dataset.modality, options)
    )
    usual_members = (
        parent.card if parent and parent.card.method == options.method else METHODS[options.method]
    ).members
    card = ModelCard(
        name=name,
        method=options.method,
        modality=dataset.modality,
        structures=dataset.structures,
        plan=plan,
        tolerance_mm=FAILURE_TOLERANCE_MM[dataset.modality],
        window_hu=plan.window_hu,
        members=options.members or usual_members,
        description=options.description,
        terms=options.terms or dataset.terms,
        training={
            "version": __version__,
            "data_set": dataset.name,
            "cases": {split: len(dataset.get_split(split)) for split in ("train", "val", "test")},
        },
        seen_cases=tuple(signatures),
    )
    if parent is None:
        return card
    inherited = parent.card
    # A calibration has one risk network for each region.
    parent_groups, groups = ([region.structure_indices for region in each.regions] for each in (inherited.plan, plan))
    is_compatible = is_same_task and parent_groups == groups
    return replace(
        card,
        description=options.description or (inherited.description if is_same_task else ""),
        terms=f"{card.terms} Fine-tuned from {inherited.name}, whose terms apply: {inherited.terms}".strip(),
        training=card.training
        | {
            "parent": {"name": inherited.name, "weights_sha256": inherited.weights_sha256},
            "calibration_cases": inherited.training.get("calibration_cases", []) if is_compatible else [],
        },
        seen_cases=(*signatures, *inherited.seen_cases),
        calibration=replace(inherited.calibration, inherited_from=inherited.name) if is_compatible else Calibration(),
    )


def create_initial_networks(card: ModelCard, seed: int, parent: Model | None) -> Networks:
    """Random weights, replaced by a parent's wherever they fit."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        networks = Networks(card)
    if parent is not None:
        inherited = load_file(parent.directory / WEIGHTS_FILE)
        for name, value in networks.state_dict().items():
            kind, index, *layer = name.split(".")
            if kind == "members":
                region, member = divmod(int(index), card.members)
                parent_region = region if card.plan == parent.card.plan else 0
                index = str(parent_region * parent.card.members + (member if member < parent.card.members else 0))
            source = inherited.get(".".join([kind, index, *layer]))
            if source is not None and source.shape == value.shape:
                value.copy_(source)
    return networks
