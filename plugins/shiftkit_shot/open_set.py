"""Telling images of the source's classes from others, by the entropy of their predictions."""

import math

import torch
from torch import Tensor

from shiftkit.parts import Predictor, Rows, Setup, Statistics, View, entropy
from shiftkit_shot import EntropyRejectSpec


def uncertainty(probabilities: Tensor) -> Tensor:
    """H(p) / ln K for each row of p [N, K]: 0 when certain, 1 when uniform."""
    return (entropy(probabilities) / math.log(probabilities.shape[1])).clamp_max(1)


def two_means_threshold(values: Tensor) -> Tensor:
    """The boundary between the two means of values [N]. If all are equal, none lies above it.

    In one dimension the best clustering is a cut of the sorted values, so every cut is tried.
    """
    if values.min() == values.max():
        return values.max()
    sums = values.double().sort().values.cumsum(0)
    below = torch.arange(1, len(values), device=values.device)
    above = len(values) - below
    low, high = sums[:-1] / below, (sums[-1] - sums[:-1]) / above
    best = (below * above * (high - low) ** 2).argmax()  # the variance between the clusters
    return ((low[best] + high[best]) / 2).to(values.dtype)


class EntropyReject(Predictor[EntropyRejectSpec]):
    threshold: Tensor

    def __init__(self, spec: EntropyRejectSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("threshold", torch.tensor(1.0))  # until fitted, it rejects nothing

    def fit(self, rows: Rows) -> Statistics:
        doubt = uncertainty(rows.probabilities)
        self.threshold = two_means_threshold(doubt)
        rejected = (doubt > self.threshold).float().mean()
        return {"threshold": self.threshold.item(), "rejected": rejected.item()}

    def forward(self, view: View) -> Tensor:
        """A rejected image's last column grows from 1/2 at the threshold to 1 when uniform."""
        doubt = uncertainty(view.probabilities)
        excess = (doubt - self.threshold) / (1 - self.threshold)
        unknown = torch.where(doubt > self.threshold, (1 + excess) / 2, 0)[:, None]
        return torch.cat([(1 - unknown) * view.probabilities, unknown], 1)
