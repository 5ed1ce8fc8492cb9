"""An exact interval for images gained less images lost, from a sample without replacement.

On a disputed image the new model is right (gained), the old one is (lost), or neither is. A
sample's three counts are multivariate hypergeometric. The bound inverts a one-sided test, whose
p-value is the largest over the unknown number on which neither is right (Buehler's construction).
"""

from bisect import bisect_left
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

type Counts = NDArray[np.int64]
type Floats = NDArray[np.float64]

# Where the unknown is tried, from its least to its most. Chances change fastest near the ends.
NUISANCE = np.sin(np.linspace(0, np.pi / 2, 33)) ** 2


def net_bounds(
    gained: int, lost: int, blank: int, drawn: int, population: int, error: float
) -> tuple[int, int]:
    """Bounds on the population's gained less lost, each wrong with chance at most `error` / 2.

    A blank may hide any answer, so it counts against each bound in turn.
    """
    return (
        least_net(gained, lost + blank, drawn, population, error / 2),
        -least_net(lost, gained + blank, drawn, population, error / 2),
    )


@lru_cache(maxsize=1 << 14)
def least_net(gained: int, lost: int, drawn: int, population: int, error: float) -> int:
    """The least net under which a sample this favourable has a chance above `error`."""
    counts = np.arange(drawn + 1)[:, None]
    gains, losses = np.nonzero(counts + counts.T <= drawn)  # every possible sample
    seen = merit(np.array(gained), np.array(lost), drawn, population)
    as_good = merit(gains, losses, drawn, population) >= seen
    gains, losses = gains[as_good], losses[as_good]
    every_sample = log_choose(np.array(population), np.array(drawn))

    def is_plausible(net: int) -> bool:
        cancelling = np.unique(np.rint(NUISANCE * ((population - abs(net)) // 2)))
        all_gained, all_lost = cancelling + max(net, 0), cancelling + max(-net, 0)
        chances = log_choose(all_gained, counts)[gains] - every_sample  # [samples, nuisances]
        chances += log_choose(all_lost, counts)[losses]
        chances += log_choose(population - all_gained - all_lost, counts)[drawn - gains - losses]
        # Single precision is several times faster, and ample for a sum to compare with `error`.
        return bool(np.exp(chances, dtype=np.float32).sum(0).max() > error)

    unseen = population - drawn
    possible = range(gained - lost - unseen, gained - lost + unseen + 1)
    return possible[bisect_left(possible, True, hi=len(possible) - 1, key=is_plausible)]


def merit(gained: Counts, lost: Counts, drawn: int, population: int) -> Floats:
    """Orders samples by a rough lower bound. Any order is valid; this one is tight and monotone."""
    net = gained - lost
    variance = (gained + lost + 4 - net**2 / (drawn + 4)) * (1 - drawn / population)
    return net - 2 * np.sqrt(variance)


def log_choose(n: Counts | Floats, k: Counts) -> Floats:
    """log C(n, k), which is −∞ where k > n."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(np.maximum(n - k + 1, 0))
