from torch import Tensor, linalg

from shiftkit.parts import Loss, View

from . import NuclearNormSpec


def bnm(probabilities: Tensor) -> Tensor:
    """−‖P‖_* / B for P [B, K]. The norm is largest when rows are one-hot and classes are even."""
    return -linalg.svdvals(probabilities).sum() / len(probabilities)


class NuclearNorm(Loss[NuclearNormSpec]):
    def forward(self, view: View) -> Tensor:
        return bnm(view.probabilities)
