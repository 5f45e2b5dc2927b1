"""The table of uncertainty methods: network variant, loss and sampling."""

from dataclasses import dataclass

from bayesqa.core.errors import InputError


@dataclass(frozen=True)
class Method:
    title: str
    loss: str = "cross-entropy"
    """A key of `training.losses.VOXEL_LOSSES`."""
    avu: bool = False
    flipout: str | None = None
    dropout: float = 0.0
    members: int = 1
    perturbs_input: bool = False

    @property
    def is_dirichlet(self) -> bool:
        return self.loss == "dirichlet"

    @property
    def is_sampled(self) -> bool:
        """Whether a prediction is a mean over Monte Carlo samples."""
        return bool(self.flipout or self.dropout or self.perturbs_input)


METHODS = {
    "det": Method("Det"),
    "det-avu": Method("Det+AvU", avu=True),
    "ensemble": Method("Ensemble", members=5),
    "focal": Method("Focal", loss="focal"),
    "ls": Method("LS", loss="label-smoothing"),
    "svls": Method("SVLS", loss="spatial-smoothing"),
    "mbls": Method("MbLS", loss="margin"),
    "ecp": Method("ECP", loss="confidence-penalty"),
    "tta": Method("TTA", perturbs_input=True),
    "dropout": Method("MC dropout", dropout=0.1),
    "functional-vi": Method("Functional VI", loss="dirichlet"),
    "bayes": Method("Bayes", flipout="middle"),
    "bayes-avu": Method("Bayes+AvU", flipout="middle", avu=True),
    "bayes-head": Method("BayesH", flipout="head"),
    "bayes-head-avu": Method("BayesH+AvU", flipout="head", avu=True),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"Unknown method {name!r}; expected one of: {', '.join(METHODS)}.")
    return METHODS[name]
