from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from shiftkit import ShiftkitError, class_key, did_you_mean
from shiftkit.parts import Episode, Labels, Rows, Setup, WholeSetLabeler, rank_in_class
from shiftkit_safe import NeighbourVoteSpec
from shiftkit_safe.neighbours import look_alikes, spread

FREE = -1
SCALING_ROUNDS = 100
# Shares that are typed as 0.33, 0.33 and 0.33 are meant to add up.
ROUNDING = 0.02


def anchors_of(probabilities: Tensor, most: int) -> Tensor:
    """The class of the `most` surest rows of each, within its surer half, and otherwise FREE."""
    confidence, predicted = probabilities.max(1)
    rank = rank_in_class(predicted, -confidence)
    return predicted.where(rank < (predicted.bincount()[predicted] / 2).clamp_max(most), FREE)


def with_shares(probabilities: Tensor, shares: Tensor) -> Tensor:
    """Scales the columns of probabilities [N, K] until their means are shares [K] (Sinkhorn)."""
    probabilities, scale = probabilities.clamp_min(1e-12), shares
    for _ in range(SCALING_ROUNDS):
        scale = shares / ((probabilities @ scale).reciprocal() @ probabilities)
        scale /= scale.max()
    return normalize(probabilities * scale, p=1, eps=0)


def shares_in_order(given: Mapping[str, float], classes: Sequence[str]) -> list[float]:
    """Percentages and counts will do if every class is named."""
    by_key = {class_key(name): name for name in classes}
    named = {}
    for name, share in given.items():
        if (known := name if name in classes else by_key.get(class_key(name))) is None:
            raise ShiftkitError(
                f"shares: there is no class '{name}'. {did_you_mean(name, classes)}"
            )
        named[known] = share
    total, others = sum(named.values()), len(classes) - len(named)
    if others and total > 1 + ROUNDING:
        raise ShiftkitError(
            f"shares: they add up to {total:g}. Give fractions of 1, or name every class."
        )
    shares = [named.get(name, max(1 - total, 0) / max(others, 1)) for name in classes]
    if sum(share > 0 for share in shares) < 2:
        raise ShiftkitError("shares: give at least two classes a share above 0.")
    return [share / sum(shares) for share in shares]


class NeighbourVote(WholeSetLabeler[NeighbourVoteSpec]):
    anchors: Tensor  # [N], chosen at an episode's first fit
    counts: Tensor  # [K]

    def __init__(self, spec: NeighbourVoteSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.shares = shares_in_order(spec.shares, setup.classes) if spec.shares else None
        self.register_buffer("anchors", torch.empty(0, dtype=torch.long))
        self.register_buffer("counts", torch.zeros(len(setup.classes), dtype=torch.long))

    def begin_episode(self, episode: Episode) -> None:
        self.anchors = self.anchors.new_empty(0)

    def label(self, rows: Rows) -> Labels:
        if len(self.anchors) != len(rows):
            self.anchors = anchors_of(self._scaled(rows.probabilities), self.spec.anchors)
        votes = self._scaled(spread(rows.probabilities, look_alikes(rows), self.spec.hops))
        labels = votes.argmax(1).where(self.anchors == FREE, self.anchors)
        self.counts = labels.bincount(minlength=len(self.counts))
        return Labels.certain(labels)

    def _scaled(self, probabilities: Tensor) -> Tensor:
        if self.shares is None:
            return probabilities
        return with_shares(probabilities, probabilities.new_tensor(self.shares))
