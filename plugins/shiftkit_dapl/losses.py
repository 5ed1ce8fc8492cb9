from torch import Tensor

from shiftkit.parts import Labels, Loss, View, pick, weighted_mean
from shiftkit_dapl import DomainCrossEntropySpec


def across_domains(logits: Tensor, domain: Tensor, labels: Labels) -> Tensor:
    """Each row's cross-entropy [B], under one softmax over all of logits [B, domains, K]."""
    log_probabilities = logits - logits.logsumexp((1, 2), keepdim=True)
    return -(labels.soft(logits.shape[2]) * pick(log_probabilities, domain)).sum(1)


class DomainCrossEntropy(Loss[DomainCrossEntropySpec]):
    def forward(self, view: View) -> Tensor:
        logits = self.setup.part("head").in_every_domain(view.features)
        per_row, weight = across_domains(logits, view.route, view.labels), view.labels.weight
        return (
            (per_row * weight).mean() if self.spec.over == "all" else weighted_mean(per_row, weight)
        )
