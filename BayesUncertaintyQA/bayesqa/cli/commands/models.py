"""List the shipped models."""

import textwrap
from argparse import ArgumentParser, Namespace

from bayesqa.core.model_card import DISCLAIMER
from bayesqa.core.progress import Progress
from bayesqa.predictors.model_directory import list_shipped_models, load_model


def add_arguments(parser: ArgumentParser) -> None:
    """The command has no arguments."""


def run_command(options: Namespace, progress: Progress) -> None:
    for name in list_shipped_models():
        model = load_model(name)
        card = model.card
        print(f"{name}  ({card.modality}, {model.method.title})")
        structures = ", ".join(structure.name for structure in card.structures)
        for text in filter(None, (f"Structures: {structures}", card.description, card.terms)):
            print(textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  "))
        print(f"  Directory: {model.directory}\n")
    print(DISCLAIMER)
