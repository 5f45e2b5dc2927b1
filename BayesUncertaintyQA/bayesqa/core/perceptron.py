"""A network with one hidden layer, small enough to be stored in a model card and evaluated without torch.

numpy is imported on first use, so that listing the models stays instant.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import ndarray


@dataclass(frozen=True)
class Perceptron:
    rows: tuple[str, ...]
    """The weights as they are stored: one line for each hidden unit, then for each output, ending in its bias."""

    @classmethod
    def from_layers(cls, hidden: "ndarray", output: "ndarray") -> "Perceptron":
        return cls(tuple(" ".join(f"{value:.5g}" for value in row) for row in (*hidden, *output)))

    @classmethod
    def from_mean(cls, networks: Sequence["Perceptron"]) -> "Perceptron":
        """One network whose output is the mean of the outputs of `networks`."""
        import numpy as np

        hidden_layers, output_layers = zip(*(network.layers for network in networks), strict=True)
        biases = np.sum([layer[:, -1:] for layer in output_layers], axis=0)
        output = np.concatenate([*(layer[:, :-1] for layer in output_layers), biases], axis=1) / len(networks)
        return cls.from_layers(np.concatenate(hidden_layers), output)

    @cached_property
    def layers(self) -> tuple["ndarray", "ndarray"]:
        import numpy as np

        hidden_count = len(self.rows[-1].split()) - 1
        hidden, output = self.rows[:hidden_count], self.rows[hidden_count:]
        return np.loadtxt(hidden, np.float32, ndmin=2), np.loadtxt(output, np.float32, ndmin=2)

    def __call__(self, features: "ndarray") -> "ndarray":
        """From (features, n) to (outputs, n)."""
        hidden, output = self.layers
        return output[:, :-1] @ (hidden[:, :-1] @ features + hidden[:, -1:]).clip(0) + output[:, -1:]

    def shift_outputs(self, offsets: Sequence[float]) -> "Perceptron":
        """Add one of `offsets` to each of the first outputs."""
        hidden, output = self.layers[0], self.layers[1].copy()
        output[: len(offsets), -1] += offsets
        return self.from_layers(hidden, output)

    def to_json(self) -> list[str]:
        return list(self.rows)

    @classmethod
    def from_json(cls, rows: list[str]) -> "Perceptron":
        return cls(tuple(rows))
