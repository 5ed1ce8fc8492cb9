from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftkit.parts import Loss, View, entropy, weighted_mean
from shiftkit_basics import CrossEntropySpec, EntropySpec


class CrossEntropy(Loss[CrossEntropySpec]):
    def forward(self, view: View) -> Tensor:
        per_row = cross_entropy(
            view.logits, view.labels.target, reduction="none", label_smoothing=self.spec.smoothing
        )
        return weighted_mean(per_row, view.labels.weight)


class Entropy(Loss[EntropySpec]):
    def forward(self, view: View) -> Tensor:
        per_row = entropy(view.probabilities)
        if self.spec.labelled_only:
            return weighted_mean(per_row, view.labels.weight)
        return per_row.mean()
