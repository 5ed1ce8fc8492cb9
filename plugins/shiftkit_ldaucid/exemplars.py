"""The images that stand for earlier domains."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from shiftkit.parts import Batch, Labels, Memory, Rows, Setup, Statistics, rank_in_class
from shiftkit_ldaucid import NearestToMeanSpec

DEFAULT_SLOTS = 30


def rank_by_nearness(features: Tensor, classes: Tensor) -> Tensor:
    """Each row's place in its class [N], from 0 for the feature [N, D] nearest to their mean."""
    members = one_hot(classes).to(features.dtype)
    means = members.T @ features / members.sum(0).clamp_min(1)[:, None]
    return rank_in_class(classes, (features - means[classes]).square().sum(1))


class NearestToMean(Memory[NearestToMeanSpec]):
    rank: Tensor  # of each image, among those of its class and episode

    def __init__(self, spec: NearestToMeanSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.slots = DEFAULT_SLOTS if spec.size is None else self.slots_per_class(spec.size)
        self.register_buffer("rank", torch.zeros(0, dtype=torch.long))

    def fit(self, rows: Rows) -> Statistics:
        held = torch.isin(rows.index, self.index.long())
        new = ((rows.labels.weight > 0) & ~held).nonzero()[:, 0]
        if len(new):
            classes = rows.labels.hard()[new]
            rank = rank_by_nearness(rows.features[new], classes)
            near = rank < self.slots
            self._admit(rows.take(new[near]), classes[near], rank[near])
        return {"kept": len(self.index)}

    def _admit(self, newcomers: Batch, classes: Tensor, rank: Tensor) -> None:
        """Keeping the lowest ranks gives episodes equal shares, and drops the farthest first."""
        newcomers = newcomers.replace(labels=Labels.certain(classes))
        both = Batch.join([*filter(None, [self.contents()]), newcomers])
        assert both.labels is not None
        rank = torch.cat([self.rank, rank])
        stay = rank_in_class(both.labels.target, rank) < self.slots
        self.keep(both[stay])
        self.rank = rank[stay]
