from collections.abc import Mapping

from torch import Tensor

from shiftkit.engine.view import View
from shiftkit.parts.base import Part
from shiftkit.recipe.spec import Spec

# A scalar, or named scalars that are logged apart and added up.
Terms = Tensor | Mapping[str, Tensor]


class Loss[S: Spec](Part[S]):
    def forward(self, view: View) -> Terms:
        """Reads the stream `on`. A spec that overrides `streams` gets one view for each."""
        raise NotImplementedError


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """The mean of values [B] by weight [B], or 0 if no row counts. Shapes stay static."""
    return (values * weight).sum() / weight.sum().clamp_min(1e-12)


def entropy(probabilities: Tensor, floor: float = 1e-5) -> Tensor:
    """H(p) = −Σ p ln(p + floor), over the last axis."""
    return -(probabilities * (probabilities + floor).log()).sum(-1)
