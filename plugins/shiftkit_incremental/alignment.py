"""SLCA (Zhang et al., ICCV 2023): aligning a head on features drawn from each class's Gaussian."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from shiftkit.parts import Episode, Head, Loss, Rows, Setup, View, weighted_mean
from shiftkit_incremental import NormalisedCrossEntropySpec, RewoundLinearSpec


def mean_task_length(logits: Tensor, in_task: Tensor) -> Tensor:
    """[B, 1]: the mean over tasks of the length of their logits [B, K], by in_task [tasks, K]."""
    return (logits.square() @ in_task.T + 1e-12).sqrt().mean(1, keepdim=True)


class RewoundLinear(Head[RewoundLinearSpec]):
    marked: Tensor

    def __init__(self, spec: RewoundLinearSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        # The last column is the bias.
        self.weight = nn.Parameter(0.02 * torch.randn(len(setup.classes), setup.width + 1))
        self.register_buffer("marked", self.weight.detach().clone())

    def fit(self, rows: Rows) -> None:
        self.marked.copy_(self.weight)

    @torch.no_grad()
    def begin_episode(self, episode: Episode) -> None:
        self.weight.copy_(self.marked)

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        return linear(features, self.weight[:, :-1], self.weight[:, -1])


class NormalisedCrossEntropy(Loss[NormalisedCrossEntropySpec]):
    in_task: Tensor  # [tasks, K]

    def __init__(self, spec: NormalisedCrossEntropySpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("in_task", torch.zeros(0, len(setup.classes)))

    def begin_episode(self, episode: Episode) -> None:
        if (new := 1 - self.in_task.sum(0, keepdim=True)).any():
            self.in_task = torch.cat([self.in_task, new])

    def forward(self, view: View) -> Tensor:
        logits = view.logits / (self.spec.temperature * mean_task_length(view.logits, self.in_task))
        per_row = cross_entropy(logits, view.labels.target, reduction="none")
        return weighted_mean(per_row, view.labels.weight)
