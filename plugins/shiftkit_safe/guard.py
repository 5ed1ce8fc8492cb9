import math

import torch
from torch import Tensor

from shiftkit.parts import Guard, Rows, Setup, Verdict
from shiftkit_safe import NeighbourGuardSpec
from shiftkit_safe.neighbours import look_alikes, split

STANDARD_ERRORS = 1.645  # one-sided, at 5%


def evenness(predicted: Tensor, classes: int) -> float:
    """exp(entropy of the class shares) / K: 1 if they are equal, and ½ if half are absent.

    Few images look less even than their source is, which Miller and Madow's term makes up for.
    """
    counts = predicted.bincount()
    entropy = torch.special.entr(counts / len(predicted)).sum()
    return min(math.exp(entropy + ((counts > 0).sum() - 1) / (2 * len(predicted))) / classes, 1)


def beyond_chance(before: Tensor, after: Tensor, images: int) -> bool:
    """A sign test of whether fewer pairs [P] are split. Those of one image count as one."""
    joined, parted = int((before & ~after).sum()), int((after & ~before).sum())
    pairs_per_image = max(2 * len(before) / images, 1)
    return joined - parted >= STANDARD_ERRORS * math.sqrt(max(joined + parted, 1) * pairs_per_image)


def split_by_chance(predicted: Tensor) -> Tensor:
    """The share of random pairs that lie in different classes, 1 − Σ share²."""
    return 1 - (predicted.bincount() / len(predicted)).square().sum()


class NeighbourGuard(Guard[NeighbourGuardSpec]):
    """Fit it before anything trains: training would bring together whatever it gave one label."""

    pairs: Tensor  # [P, 2]
    # Under the model that it was fitted on: which pairs were split [P], and `split_by_chance`.
    first: Tensor
    chance: Tensor

    def __init__(self, spec: NeighbourGuardSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("pairs", torch.empty(0, 2, dtype=torch.long))
        self.register_buffer("first", torch.empty(0, dtype=torch.bool))
        self.register_buffer("chance", torch.tensor(0.0))

    def fit(self, rows: Rows) -> None:
        self.pairs = look_alikes(rows)
        self.first = split(rows, self.pairs)
        self.chance = split_by_chance(rows.logits.argmax(1))

    def before(self, rows: Rows) -> Verdict | None:
        if len(rows) < self.spec.least_images:
            return Verdict(
                False,
                f"{len(rows)} images are too few to tell a gain from learning them by heart. "
                f"Add more, to at least {self.spec.least_images}.",
            )
        first, pairs = int(self.first.sum()), len(self.pairs)
        found = (
            f"The original model gives different classes to {first} of {pairs} pairs of "
            "look-alike images"
        )
        if not beyond_chance(self.first, torch.zeros_like(self.first), len(rows)):
            return Verdict(False, f"{found}, too few for a gain to show.")
        if first > self.spec.most_split * pairs:
            return Verdict(False, f"{found}, too many to learn from it safely without labels.")
        even = evenness(rows.logits.argmax(1), len(self.setup.classes))
        if even < self.spec.least_evenness:
            return Verdict(
                False,
                "It needs classes of about equal size, and the predicted ones have an evenness "
                f"of {even:.2f}, below {self.spec.least_evenness:g}.",
                {"evenness": even},
            )
        return None

    def after(self, rows: Rows) -> Verdict:
        now, chance = split(rows, self.pairs), split_by_chance(rows.logits.argmax(1))
        first, last = int(self.first.sum()), int(now.sum())
        fault = ""
        if last > (1 - self.spec.least_fall) * first or not beyond_chance(
            self.first, now, len(rows)
        ):
            fault = ", which shows no clear gain"
        elif last * self.chance >= first * chance:
            fault = ", but only because classes were merged"
        return Verdict(
            not fault,
            f"Of {len(self.pairs)} pairs of look-alike images, the original model gives different "
            f"classes to {first} and this one to {last}{fault}.",
            {"pairs": len(self.pairs), "split_before": first, "split": last},
        )
