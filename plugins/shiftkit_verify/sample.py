"""Where two models disagree, and the order in which those images are labelled."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from shiftkit_verify.interval import Counts, Floats

# How many images have been asked for by the end of each round.
ROUNDS = (50, 150)
MOST_PICKED = 12
MOST_PICKED_OF_A_CLASS = 3
# Losing this share of a class's images is to stop finding it.
GRAVE_LOSS = 1 / 3
LEAST_GRAVE_IMAGES = 2


@dataclass(frozen=True)
class Sample:
    """The disputed images in order: those `picked` to stand for a class, then the rest at random.

    Picked images count only for themselves, so they do not bias the estimate of the rest.
    """

    classes: list[str]
    agreed: Counts  # [classes], the images on which both models give that class
    old: Counts  # [disputed], each model's class
    new: Counts
    picked: int

    def __len__(self) -> int:
        return len(self.old)

    @property
    def images(self) -> int:
        return int(self.agreed.sum()) + len(self)

    def asked(self, rounds: int) -> int:
        return min(ROUNDS[rounds - 1], len(self))

    def by_class(self, numbers: Counts) -> Counts:
        return np.bincount(numbers, minlength=len(self.classes))


def draw(
    classes: list[str], old: Counts, new: Counts, confidence: Floats, random: np.random.Generator
) -> tuple[Sample, Counts]:
    """From each model's classes and the old one's confidence [N]. Also gives each row's image."""
    agreed = np.bincount(old[old == new], minlength=len(classes))
    disputed = np.flatnonzero(old != new)
    picked = disputed[_pick(agreed, old[disputed], new[disputed], confidence[disputed])]
    order = np.concatenate([picked, random.permutation(np.setdiff1d(disputed, picked))])
    return Sample(classes, agreed, old[order], new[order], len(picked)), order


def _pick(agreed: Counts, old: Counts, new: Counts, confidence: Floats) -> NDArray[np.intp]:
    """For each class that may be lost unseen, the dropped images likeliest to be of that class."""
    if len(old) <= ROUNDS[0]:
        return np.array([], np.intp)
    dropped, added = (np.bincount(each, minlength=len(agreed)) for each in (old, new))
    at_risk = (dropped >= GRAVE_LOSS * (agreed + dropped)) & (dropped >= LEAST_GRAVE_IMAGES)
    remaining = (agreed + added + 1) / (agreed + dropped + 1)
    # Chance represents a class with many disputes, unless its few true images hide among them.
    overlooked = (dropped * ROUNDS[0] / len(old) < MOST_PICKED_OF_A_CLASS) | (remaining < 1 / 4)
    watched = sorted(np.flatnonzero(at_risk & overlooked), key=remaining.__getitem__)
    surest = np.argsort(-confidence, kind="stable")
    queues = [
        surest[old[surest] == each][:MOST_PICKED_OF_A_CLASS] for each in watched[:MOST_PICKED]
    ]
    in_turn = [row for rows in zip_longest(*queues) for row in rows if row is not None]
    return np.array(in_turn[:MOST_PICKED], np.intp)
