"""Chains that move points down an energy. Points are [..., D], and their energies [..., 1]."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

EnergyFunction = Callable[[Tensor], Tensor]


@torch.enable_grad()
def energy_and_slope(
    energy: EnergyFunction, points: Tensor, *, differentiable: bool = False
) -> tuple[Tensor, Tensor]:
    """E(x) and ∇E(x). If `differentiable`, the slope carries gradient to the energy's weights."""
    points = points.detach().requires_grad_()
    level = energy(points)
    (slope,) = torch.autograd.grad(level.sum(), points, create_graph=differentiable)
    return level.detach(), slope


@torch.no_grad()
def clamped_step(
    energy: EnergyFunction, start: Tensor, step_size: float, clamp: float = 0.01
) -> Tensor:
    """a − η·clamp(∇E(a)) for each point where that lowers the energy, and a elsewhere."""
    level, slope = energy_and_slope(energy, start)
    proposal = start - step_size * slope.clamp(-clamp, clamp)
    return torch.where(energy(proposal) < level, proposal, start)


def plain_step(
    energy: EnergyFunction, start: Tensor, step_size: float, *, differentiable: bool = False
) -> Tensor:
    """a − η·∇E(a), with no clamp and no rejection."""
    return start - step_size * energy_and_slope(energy, start, differentiable=differentiable)[1]


def sgld_deviation(step_size: float, temperature: float) -> float:
    """The noise with which steps of η·∇E sample exp(−E / T), as η tends to 0."""
    return math.sqrt(2 * step_size * temperature)


def run_chain(
    step: Callable[[Tensor], Tensor], points: Tensor, noise: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Adds each of noise [K, ..., D] in turn, and steps. Returns each step's start and end."""
    starts, ends = [], [points.detach()]
    for kick in noise:
        starts.append(ends[-1] + kick)
        ends.append(step(starts[-1]))
    return starts, ends[1:]
