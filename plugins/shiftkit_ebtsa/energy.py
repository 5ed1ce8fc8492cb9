"""E_s(x, z) in (0, 1): a spectrally normalised network for each source s.

The sources' weights are stacked. A step then picks its source without waiting for the device, and
prediction moves a feature toward all of them at once.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, silu

from shiftkit.parts import Resizable

HIDDEN = 128
POWER_ITERATIONS = 5


class Affine(NamedTuple):
    weight: Tensor  # [S, in, out]
    bias: Tensor  # [S, 1 or N, out]

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)

    def detached(self) -> "Affine":
        return Affine(self.weight.detach(), self.bias.detach())


class SpectralLayers(Resizable):
    """A linear layer for each source, divided by its largest singular value."""

    direction: Tensor  # [S, 1, in]: the running estimate of that value's input direction

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(0, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(0, 1, outputs))
        self.register_buffer("direction", torch.zeros(0, 1, inputs))

    @torch.no_grad()
    def add_source(self) -> None:
        fresh = nn.Linear(*self.weight.shape[1:], device=self.weight.device)
        weight = fresh.weight.T[None]
        direction = _power_iteration(weight, torch.randn_like(weight[:, None, :, 0]), rounds=50)
        self.weight = nn.Parameter(torch.cat([self.weight, weight]))
        self.bias = nn.Parameter(torch.cat([self.bias, fresh.bias[None, None]]))
        self.direction = torch.cat([self.direction, direction])

    def forward(self, sources: Tensor) -> Affine:
        weight, direction = self.weight.index_select(0, sources), self.direction[sources]
        if self.training:
            direction = _power_iteration(weight.detach(), direction, POWER_ITERATIONS)
            self.direction[sources] = direction
        return Affine(weight / (direction @ weight).norm(dim=2, keepdim=True), self.bias[sources])


def _power_iteration(weight: Tensor, direction: Tensor, rounds: int) -> Tensor:
    for _ in range(rounds):
        direction = normalize(normalize(direction @ weight, dim=2) @ weight.mT, dim=2)
    return direction


@dataclass(frozen=True)
class Energy:
    """The energies of S sources, with their weights normalised once for a whole chain."""

    first: Affine
    second: Affine
    last: Affine
    dropout: float

    def __call__(self, features: Tensor) -> Tensor:
        """[S, N, D] to [S, N, 1]."""
        hidden = self._drop(silu(self.first(features)))
        return self.last(self._drop(silu(self.second(hidden)))).sigmoid()

    def given(self, latents: Tensor | None, repeats: int = 1) -> "Energy":
        """With z [N, D] fixed, its half of the first layer becomes a bias, computed once.

        It then takes `repeats` sets of N features, one after another.
        """
        if latents is None:
            return self
        of_features, of_latents = self.first.weight.chunk(2, dim=1)
        bias = (latents @ of_latents + self.first.bias).repeat(1, repeats, 1)
        return Energy(Affine(of_features, bias), self.second, self.last, self.dropout)

    def detached(self) -> Self:
        layers = (self.first, self.second, self.last)
        first, second, last = (layer.detached() for layer in layers)
        return type(self)(first, second, last, self.dropout)

    def _drop(self, hidden: Tensor) -> Tensor:
        return nn.functional.dropout(hidden, self.dropout) if self.dropout else hidden


class EnergyModel(nn.Module):
    def __init__(self, width: int, latent: bool, dropout: float) -> None:
        super().__init__()
        self.first = SpectralLayers(2 * width if latent else width, width)
        self.second = SpectralLayers(width, HIDDEN)
        self.last = SpectralLayers(HIDDEN, 1)
        self.dropout = dropout

    def add_source(self) -> None:
        for layers in (self.first, self.second, self.last):
            layers.add_source()

    def forward(self, sources: Tensor) -> Energy:
        """The energies at the places `sources` [S] of the stack."""
        dropout = self.dropout if self.training else 0.0
        return Energy(self.first(sources), self.second(sources), self.last(sources), dropout)
