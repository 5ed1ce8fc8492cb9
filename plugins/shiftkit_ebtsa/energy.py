"""E_s(x, z) in (0, 1): a spectrally normalised network for each source s.

The sources' weights are stacked. A step then picks its source without waiting for the device, and
prediction moves a feature toward all of them at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, silu

from shiftkit.parts import Resizable

HIDDEN = 128
POWER_ITERATIONS = 5


@dataclass(frozen=True)
class Affine:
    weight: Tensor  # [S, in, out]
    bias: Tensor  # [S, 1 or N, out]

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.einsum("...sni,sio->...sno", inputs, self.weight) + self.bias

    def detached(self) -> Affine:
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
        _, inputs, outputs = self.weight.shape
        fresh = nn.Linear(inputs, outputs).to(self.weight.device)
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
    """E_s(·, z) for S sources and N rows. It takes features [..., S, N, D] to [..., S, N, 1].

    The weights are normalised, z is applied and dropout is drawn once, for a whole chain.
    """

    first: Affine
    second: Affine
    last: Affine
    kept: tuple[Tensor, Tensor] | None = None  # dropout's factors for the two hidden layers

    def __call__(self, features: Tensor) -> Tensor:
        hidden = features
        for depth, layer in enumerate((self.first, self.second)):
            hidden = silu(layer(hidden))
            hidden = hidden * self.kept[depth] if self.kept else hidden
        return self.last(hidden).sigmoid()

    def detached(self) -> Energy:
        return Energy(
            self.first.detached(), self.second.detached(), self.last.detached(), self.kept
        )


class EnergyModel(nn.Module):
    def __init__(self, width: int, latent: bool, dropout: float) -> None:
        super().__init__()
        self.first = SpectralLayers(2 * width if latent else width, width)
        self.second = SpectralLayers(width, HIDDEN)
        self.last = SpectralLayers(HIDDEN, 1)
        self.drop = nn.Dropout(dropout)

    def add_source(self) -> None:
        for layers in (self.first, self.second, self.last):
            layers.add_source()

    def forward(self, sources: Tensor) -> Callable[[int, Tensor | None], Energy]:
        """The networks at the places `sources` [S] of the stack, as `energy(rows, latents)`."""
        first, second, last = self.first(sources), self.second(sources), self.last(sources)

        def energy(rows: int, latents: Tensor | None) -> Energy:
            entry = first
            if latents is not None:  # their half of the first layer becomes a bias
                of_features, of_latents = first.weight.chunk(2, dim=1)
                entry = Affine(of_features, latents @ of_latents + first.bias)
            if not self.training:
                return Energy(entry, second, last)
            wide, narrow = (
                each.bias.new_ones(rows, each.bias.shape[2]) for each in (first, second)
            )
            return Energy(entry, second, last, (self.drop(wide), self.drop(narrow)))

        return energy
