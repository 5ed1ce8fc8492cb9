from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from shiftkit.parts import Alignment, View
from shiftkit_ape import MmdSpec


def squared_mmd(x: Tensor, y: Tensor, bandwidths: Sequence[float] = (1, 2, 5, 10)) -> Tensor:
    """mean k(x, x) + mean k(y, y) − 2·mean k(x, y), for x [N, D] and y [M, D], diagonals included.

    k(a, b) = Σ exp(−‖a − b‖² / 2σ²), over the bandwidths σ.
    """
    points = torch.cat([x, y])
    gram = points @ points.T
    squared_distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    k = torch.stack([(-squared_distances / (2 * sigma**2)).exp() for sigma in bandwidths]).sum(0)
    n = len(x)
    return k[:n, :n].mean() + k[n:, n:].mean() - 2 * k[:n, n:].mean()


class Mmd(Alignment[MmdSpec]):
    def forward(self, first: View, second: View) -> Tensor:
        x, y = first.features, second.features
        if self.spec.unit_length:
            x, y = normalize(x), normalize(y)
        return squared_mmd(x, y, self.spec.bandwidths)
