from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftkit.parts import Loss, View, weighted_mean
from shiftkit_safe import AdjustedCrossEntropySpec


class AdjustedCrossEntropy(Loss[AdjustedCrossEntropySpec]):
    """The shares explain which labels are common, so the network need not learn it."""

    def forward(self, view: View) -> Tensor:
        prior = self.spec.strength * self.setup.part(self.spec.votes).counts.log1p()
        per_row = cross_entropy(view.logits + prior, view.labels.target, reduction="none")
        return weighted_mean(per_row, view.labels.weight)
