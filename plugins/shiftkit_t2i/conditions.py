"""Condition maps. All are floats [B, C, H, W] in [0, 1], and lines are white on black."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from shiftkit import ShiftkitError
from shiftkit.parts import Batch, Setup, Transform, View, as_float, as_grey
from shiftkit_t2i.cache import RowCache
from shiftkit_t2i.specs import CannySpec, ConditionSpec, PaletteSpec, SketchSpec, SuppliedMapSpec

type Size = tuple[int, int]


def conform(images: Tensor, channels: int, size: Size) -> Tensor:
    """Grey or RGB images [B, C, H, W] as floats with that many channels, at that size."""
    images = as_float(images)
    if images.shape[2:] != size:
        images = interpolate(images, size, mode="bilinear", antialias=True)
    return as_grey(images) if channels == 1 else images.expand(-1, channels, -1, -1)


def as_bytes(images: Tensor) -> Tensor:
    return (images * 255).round().byte()


def sobel(images: Tensor) -> tuple[Tensor, Tensor]:
    """Gradients across and down. Beside a step of height 1, they are 4."""
    padded = pad(images, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 2:] - padded[..., :-2]
    down = padded[..., 2:, :] - padded[..., :-2, :]
    return (
        across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :],
        down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:],
    )


def sketch(images: Tensor, threshold: float) -> Tensor:
    """Sobel's magnitude above a threshold. Large images are smoothed first, to lose texture."""
    reach = min(images.shape[2:]) // 256
    smooth = avg_pool2d(as_grey(images), 2 * reach + 1, 1, reach, count_include_pad=False)
    step = torch.hypot(*sobel(smooth)) / 4 * max(1, reach + 0.5)
    return (step > threshold).float()


def canny(images: Tensor, low: float, high: float) -> Tensor:
    """Ridges of |∂x| + |∂y| above `low` that touch one above `high`, on a scale of 0 to 255."""
    across, down = sobel((images * 255).round())
    magnitude, strongest = (across.abs() + down.abs()).max(1, keepdim=True)
    ridges = _ridges(magnitude, across.gather(1, strongest), down.gather(1, strongest))
    weak, strong = ((ridges & (magnitude > least)).cpu().numpy() for least in (low, high))
    edges = ndimage.binary_propagation(strong, np.ones((1, 1, 3, 3)), mask=weak)
    return torch.from_numpy(edges).to(images)


def _ridges(magnitude: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Where the magnitude peaks along its gradient, rounded to a multiple of 45°."""
    height, width = magnitude.shape[2:]
    padded = pad(magnitude, (1, 1, 1, 1))

    def rise(y: int, x: int) -> Tensor:
        return magnitude - padded[..., 1 + y : 1 + y + height, 1 + x : 1 + x + width]

    # A sharp step has two equal peaks side by side, of which the first is kept.
    level = (rise(0, -1) > 0) & (rise(0, 1) >= 0)
    upright = (rise(-1, 0) > 0) & (rise(1, 0) >= 0)
    falling = (rise(-1, -1) > 0) & (rise(1, 1) > 0)
    climbing = (rise(-1, 1) > 0) & (rise(1, -1) > 0)
    ridges = falling.where(across * down > 0, climbing)
    ridges = level.where(down.abs() < math.tan(math.pi / 8) * across.abs(), ridges)
    return upright.where(across.abs() < math.tan(math.pi / 8) * down.abs(), ridges)


def palette(images: Tensor, cells: int) -> Tensor:
    size = images.shape[2:]
    few = [round(cells * side / min(size)) for side in size]
    colours = interpolate(images, few, mode="bicubic", antialias=True).clamp(0, 1)
    return interpolate(colours, size, mode="nearest-exact")


class Condition[S: ConditionSpec](Transform[S]):
    def extract(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def maps(self, batch: Batch, size: Size) -> Tensor:
        """At the denoiser's size, so that lines have the width that the adapter has learnt."""
        return self.extract(self._resized(batch, size))

    def forward(self, view: View) -> Batch:
        _, channels, height, width = view.images.shape
        maps = self.maps(view.batch, (height, width))
        return view.batch.replace(images=conform(maps, channels, (height, width)))

    def _resized(self, batch: Batch, size: Size) -> Tensor:
        assert batch.images is not None
        return conform(batch.images, batch.images.shape[1], size)


class Sketch(Condition[SketchSpec]):
    def extract(self, images: Tensor) -> Tensor:
        return sketch(images, self.spec.threshold)


class Palette(Condition[PaletteSpec]):
    def extract(self, images: Tensor) -> Tensor:
        return palette(images, self.spec.cells)


class Canny(Condition[CannySpec]):
    def __init__(self, spec: CannySpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.cache = RowCache(spec.cache_gb)

    def maps(self, batch: Batch, size: Size) -> Tensor:
        images = as_bytes(self._resized(batch, size))
        edges = self.cache.of_images(
            batch.index, images, lambda new: self.extract(as_float(new)).bool()
        )
        return edges.to(images.device).float()

    def extract(self, images: Tensor) -> Tensor:
        return canny(images, self.spec.low, self.spec.high)


class SuppliedMap(Condition[SuppliedMapSpec]):
    def maps(self, batch: Batch, size: Size) -> Tensor:
        extras = batch.extras.items()
        found = [each for name, each in extras if each.ndim == 4 and self.spec.name in (name, None)]
        if len(found) != 1:
            raise ShiftkitError(
                f"'supplied-map' needs one map with each image, and finds {len(found)}. Name its "
                "column of the metadata, as in --set data.maps=depth, and send the stream through "
                "no other transform. If data.maps has several, give this part the `name` of one."
            )
        return conform(found[0], self.spec.map_channels(), size)
