from torch import Tensor

from shiftkit.parts import Loss, View
from shiftkit_conda import EqualSharesSpec


def divergence_from_uniform(shares: Tensor, reverse: bool = False) -> Tensor:
    """Σ q ln(K·q) for q [K], or in reverse, −(1/K) Σ ln(K·q)."""
    log_ratio = (len(shares) * (shares + 1e-5)).log()
    return -log_ratio.mean() if reverse else (shares * log_ratio).sum()


class EqualShares(Loss[EqualSharesSpec]):
    def forward(self, view: View) -> Tensor:
        return divergence_from_uniform(view.probabilities.mean(0), self.spec.reverse)
