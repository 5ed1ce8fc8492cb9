"""ConDA's buffer, which is rebuilt from the working set after each chunk."""

import torch
from torch import Tensor

from shiftkit.parts import Batch, Labels, Memory, Rows, Setup, Statistics, rank_in_class
from shiftkit_conda import BalancedSpec

DEFAULT_SLOTS = 8


def most_confident(predicted: Tensor, confidence: Tensor, admitted: Tensor, slots: int) -> Tensor:
    """Which rows [N] stay: of those admitted, the `slots` most confident in each class."""
    ranks = rank_in_class(predicted, torch.where(admitted, -confidence, torch.inf))
    return admitted & (ranks < slots)


def top_up(chosen: Batch, earlier: Batch, slots: int) -> Batch:
    """Fills the free slots of each class with random earlier entries of that class."""
    both = Batch.join([chosen, earlier[~torch.isin(earlier.index, chosen.index)]])
    assert both.labels is not None
    lots = torch.rand(len(both), device=both.index.device)
    lots[: len(chosen)] = -1
    return both[rank_in_class(both.labels.hard(), lots) < slots]


class Balanced(Memory[BalancedSpec]):
    def __init__(self, spec: BalancedSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.slots = DEFAULT_SLOTS if spec.size is None else self.slots_per_class(spec.size)

    def fit(self, rows: Rows) -> Statistics:
        confidence, predicted = rows.probabilities.max(1)
        admitted = torch.ones_like(predicted, dtype=torch.bool)
        if self.spec.agreement:
            admitted = (rows.labels.hard() == predicted) & (rows.labels.weight > 0)

        order = rows.index.argsort()  # so that ties go to the lower index
        stay = most_confident(predicted[order], confidence[order], admitted[order], self.slots)
        chosen = rows.take(order[stay]).replace(labels=Labels.certain(predicted[order[stay]]))
        earlier = self.contents()
        self.keep(top_up(chosen, earlier, self.slots) if earlier else chosen)
        return {"kept": len(self.index), "admitted": admitted.float().mean().item()}
