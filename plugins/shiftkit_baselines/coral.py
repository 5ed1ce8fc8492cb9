"""Deep CORAL (Sun and Saenko, 2016)."""

import torch
from torch import Tensor

from shiftkit.parts import Alignment, View
from shiftkit_baselines import CoralSpec


def covariance(points: Tensor) -> Tensor:
    """[D, D] for points [B, D], with divisor B − 1. That of a single point is 0."""
    centred = points - points.mean(0)
    return centred.T @ centred / max(len(points) - 1, 1)


def coral(source: Tensor, target: Tensor) -> Tensor:
    """‖C_s − C_t‖² / 4D², for features [B, D]."""
    return (covariance(source) - covariance(target)).square().mean() / 4


class Coral(Alignment[CoralSpec]):
    def forward(self, first: View, second: View) -> Tensor:
        a, b = first.features, second.features
        if self.spec.unit_variance:
            scale = torch.cat([a, b]).var(0).mean().clamp_min(1e-12).rsqrt()
            a, b = scale * a, scale * b
        return coral(a, b)
