"""The adapter: condition maps to features that are added to a frozen UNet's encoder."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from diffusers import T2IAdapter
from PIL.Image import Image
from torch import Tensor

from shiftkit import ShiftkitError
from shiftkit.parts import Batch, Pretrained, Sampler, Setup, View
from shiftkit_t2i.conditions import Condition, conform
from shiftkit_t2i.diffusion import Denoiser, Features
from shiftkit_t2i.pictures import grid
from shiftkit_t2i.published import WEIGHTS, fetch, load_adapter, weights_file
from shiftkit_t2i.specs import AdapterSpec

# Large images take long to sample, and fewer fit across a page.
MOST_EXAMPLES, LEAST_EXAMPLES, EXAMPLES_WIDTH = 12, 4, 1024


class Steering(NamedTuple):
    network: T2IAdapter
    maps: Tensor
    weight: float = 1.0


def features_of(steerings: Iterable[Steering], denoiser: Denoiser[Any]) -> Features:
    """F = Σ wₖ Aₖ(mapₖ), not normalised. An adapter of weight 0 is not run."""
    with denoiser.setup.autocast():
        weighted = [
            [weight * level for level in network(_as_input(maps, network, denoiser))]
            for network, maps, weight in steerings
            if weight
        ]
    return [sum(level[1:], level[0]) for level in zip(*weighted, strict=True)]


def _as_input(maps: Tensor, network: T2IAdapter, denoiser: Denoiser[Any]) -> Tensor:
    return conform(maps, network.config.in_channels, denoiser.size)


def new_network(channels: int, widths: Iterable[int], blocks: int, downscale: int) -> T2IAdapter:
    # By keyword, or diffusers records them as defaults and drops them when it loads the adapter.
    return T2IAdapter(
        in_channels=channels,
        channels=list(widths),
        num_res_blocks=blocks,
        downscale_factor=downscale,
    )


@torch.no_grad()
def require_fit(network: T2IAdapter, name: str, denoiser: Denoiser[Any]) -> None:
    """Refuses an adapter that was made for another UNet."""
    widths = denoiser.unet.config.block_out_channels
    side = math.lcm(denoiser.downscale * 2 ** len(widths), network.total_downscale_factor)
    blank = torch.zeros(1, network.config.in_channels, side, side, device=network.device)
    found = [(level.shape[1], side // level.shape[2]) for level in network(blank)]
    wanted = [(width, denoiser.downscale * 2**level) for level, width in enumerate(widths)]
    if found != wanted:
        raise ShiftkitError(
            f"the adapter {name} was made for another denoiser: its levels have the (width, "
            f"stride) {found}, and this one's have {wanted}. Name one that fits."
        )


class Adapter(Sampler[AdapterSpec]):
    def __init__(self, spec: AdapterSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        denoiser = self.denoiser()
        if spec.weights:
            self.network = load_adapter(spec.weights)
            require_fit(self.network, spec.weights, denoiser)
            file = weights_file(fetch(spec.weights, WEIGHTS))
            self.pretrained = Pretrained(spec.weights, file, on_hub=False)  # the run stores it
        else:
            channels = self.condition().spec.map_channels()
            widths = denoiser.unet.config.block_out_channels
            self.network = new_network(channels, widths, spec.blocks, denoiser.downscale)
        # The last rows that it met, for the report.
        self.examples: Batch | None = None

    def denoiser(self) -> Denoiser[Any]:
        return self.setup.part(self.spec.denoiser)

    def condition(self) -> Condition[Any]:
        return self.setup.part(self.spec.condition)

    def maps(self, batch: Batch) -> Tensor:
        return self.condition().maps(batch, self.denoiser().size)

    def features(self, batch: Batch, weight: float = 1.0) -> Features:
        self.examples = batch
        return features_of([Steering(self.network, self.maps(batch), weight)], self.denoiser())

    @torch.no_grad()
    def forward(self, view: View) -> Batch:
        """The rows drawn anew from their maps, in the look of the episode's own domain."""
        denoiser, (_, channels, height, width) = self.denoiser(), view.images.shape
        batch, at_once = denoiser.in_new_look(view.batch), denoiser.spec.batch_size
        pieces = (batch[start : start + at_once] for start in range(0, len(batch), at_once))
        images = [
            self._sample(each, denoiser.noise(len(each)), self.spec.strength) for each in pieces
        ]
        return batch.replace(images=conform(torch.cat(images), channels, (height, width)))

    def _sample(self, batch: Batch, noise: Tensor, weight: float) -> Tensor:
        denoiser, features = self.denoiser(), self.features(batch, weight)
        return denoiser.sample(noise, denoiser.context(batch), features, self.spec.until)

    @torch.no_grad()
    def pictures(self) -> Mapping[str, Image]:
        if self.examples is None:
            return {}
        denoiser = self.denoiser()
        count = max(min(EXAMPLES_WIDTH // denoiser.size[1], MOST_EXAMPLES), LEAST_EXAMPLES)
        batch = self.examples[:count]
        assert batch.images is not None
        noise = denoiser.noise(len(batch), torch.Generator().manual_seed(0))
        rows = {
            "training image": batch.images,
            "condition": self.maps(batch),
            "output": self._sample(batch, noise, self.spec.strength),
            "control: same noise,\nno adapter": self._sample(batch, noise, 0),
        }
        return {"Condition, output and control": grid(rows, denoiser.size)}

    def export(self, folder: Path) -> None:
        """For diffusers' `T2IAdapter.from_pretrained`."""
        plain = T2IAdapter.from_config(self.network.config)  # safetensors refuses channels-last
        plain.load_state_dict(self.network.state_dict())
        plain.save_pretrained(folder)
