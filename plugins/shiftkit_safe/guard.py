import math

import torch
from torch import Tensor

from shiftkit.parts import Guard, Rows, Setup, Verdict
from shiftkit_safe import NeighbourGuardSpec
from shiftkit_safe.neighbours import look_alikes, split

STANDARD_ERRORS = 2


def evenness(predicted: Tensor, classes: int) -> float:
    """exp(entropy of the class shares) / K: 1 if they are equal, and ½ if half are absent.

    Few images look less even than their source is, which Miller and Madow's term makes up for.
    """
    counts = predicted.bincount()
    entropy = torch.special.entr(counts / len(predicted)).sum()
    return min(math.exp(entropy + ((counts > 0).sum() - 1) / (2 * len(predicted))) / classes, 1)


def beyond_chance(before: Tensor, after: Tensor) -> bool:
    """A sign test of whether fewer pairs [P] are split."""
    joined, parted = int((before & ~after).sum()), int((after & ~before).sum())
    return joined - parted >= STANDARD_ERRORS * math.sqrt(max(joined + parted, 1))


class NeighbourGuard(Guard[NeighbourGuardSpec]):
    """Fit it before anything trains: training would bring together whatever it gave one label."""

    pairs: Tensor  # [P, 2]
    first: Tensor  # [P]: split by the model that it was fitted on
    at_start: Tensor  # how many were split as the stage began

    def __init__(self, spec: NeighbourGuardSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("pairs", torch.empty(0, 2, dtype=torch.long))
        self.register_buffer("first", torch.empty(0, dtype=torch.bool))
        self.register_buffer("at_start", torch.tensor(0))

    def fit(self, rows: Rows) -> None:
        self.pairs = look_alikes(rows)
        self.first = split(rows, self.pairs)

    def before(self, rows: Rows) -> Verdict | None:
        self.at_start = split(rows, self.pairs).sum()
        if not beyond_chance(self.first, torch.zeros_like(self.first)):
            return Verdict(
                False,
                f"Only {int(self.first.sum())} of {len(self.pairs)} pairs of look-alike images are "
                "put in different classes, which is too few to show a gain.",
            )
        even = evenness(rows.logits.argmax(1), len(self.setup.classes))
        if even < self.spec.least_evenness:
            return Verdict(
                False,
                f"It needs classes of about equal size, and their evenness is {even:.2f}, "
                f"below {self.spec.least_evenness:g}.",
                {"evenness": even},
            )
        return None

    def after(self, rows: Rows) -> Verdict:
        now = split(rows, self.pairs)
        first, start, end = int(self.first.sum()), int(self.at_start), int(now.sum())
        clear = end <= (1 - self.spec.least_fall) * first and beyond_chance(self.first, now)
        passed = clear and end <= start
        return Verdict(
            passed,
            f"Of {len(self.pairs)} pairs of look-alike images, those put in different classes went "
            f"from {start} to {end}{'' if passed else ', which shows no clear gain'}.",
            {"pairs": len(self.pairs), "split_first": first, "split_before": start, "split": end},
        )
