"""Minimum class confusion (Jin, Wang, Long and Wang, 2020)."""

from torch import Tensor

from shiftkit.parts import Loss, View, entropy
from shiftkit_baselines import ClassConfusionSpec


def class_confusion(probabilities: Tensor) -> Tensor:
    """The off-diagonal sum of Pᵀ·diag(w)·P with its rows normalised, over K, for P [B, K]."""
    certainty = 1 + (-entropy(probabilities.detach())).exp()
    confusion = probabilities.T @ (probabilities * (certainty / certainty.mean())[:, None])
    confusion = confusion / confusion.sum(1, keepdim=True).clamp_min(1e-12)
    return (confusion.sum() - confusion.trace()) / len(confusion)


class ClassConfusion(Loss[ClassConfusionSpec]):
    def forward(self, view: View) -> Tensor:
        return class_confusion((view.logits / self.spec.temperature).softmax(1))
