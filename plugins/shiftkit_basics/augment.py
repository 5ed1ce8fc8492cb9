"""Augmentation of whole batches on their device, with random parameters for each image."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from shiftkit.parts import Batch, Transform, View, as_grey
from shiftkit_basics import ColourJitterSpec, CropFlipSpec, ResizedCropSpec, ShiftRotateSpec


def random_crop(images: Tensor, size: tuple[int, int]) -> Tensor:
    """A window of `size` from each of images [B, C, H, W]."""
    count, device = len(images), images.device
    # [B, tops, lefts, height, width, C], a view: indexing it copies only the chosen windows.
    windows = images.unfold(2, size[0], 1).unfold(3, size[1], 1).permute(0, 2, 3, 4, 5, 1)
    top, left = (torch.randint(places, (count,), device=device) for places in windows.shape[1:3])
    return windows[torch.arange(count, device=device), top, left].permute(0, 3, 1, 2)


def random_mirror(images: Tensor) -> Tensor:
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(mirrored, images.flip(3), images)


def random_shift(images: Tensor, share: float) -> Tensor:
    height, width = images.shape[2:]
    down, across = round(share * height), round(share * width)
    return random_crop(pad(images, (across, across, down, down)), (height, width))


def rotate_and_zoom(images: Tensor, radians: Tensor, scale: Tensor) -> Tensor:
    """Turns float images [B, C, H, W] anticlockwise about their centres by radians [B]."""
    cos, sin, zero = radians.cos() / scale, radians.sin() / scale, torch.zeros_like(radians)
    aspect = images.shape[2] / images.shape[3]  # the grid spans -1 to 1 along both sides
    matrix = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1).view(-1, 2, 3)
    grid = affine_grid(matrix, list(images.shape), align_corners=False)
    return grid_sample(images, grid, mode="nearest", align_corners=False)


def resized_crop(images: Tensor, sides: Tensor, size: tuple[int, int]) -> Tensor:
    """A window at a random place in each image, with sides [B, 2] as shares of width and height."""
    centre = (1 - sides) * (2 * torch.rand_like(sides) - 1)
    matrix = torch.cat([sides.diag_embed(), centre[:, :, None]], 2)
    grid = affine_grid(matrix, [*images.shape[:2], *size], align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def jitter(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Float images [B, C, H, W], changed by factors [B, 1, 1, 1]. A factor of 1 does nothing."""
    images = (images * brightness).clamp_(0, 1)
    images = as_grey(images).mean((2, 3), keepdim=True).lerp(images, contrast).clamp_(0, 1)
    return as_grey(images).lerp(images, saturation).clamp_(0, 1)


class CropFlip(Transform[CropFlipSpec]):
    def forward(self, view: View) -> Batch:
        assert view.batch.images is not None
        images = random_crop(view.batch.images, self.setup.preprocessing.size)
        return view.batch.replace(images=random_mirror(images) if self.spec.flip else images)


class ShiftRotate(Transform[ShiftRotateSpec]):
    def forward(self, view: View) -> Batch:
        images = random_shift(view.images, self.spec.shift)
        turn, grow = torch.rand(2, len(images), device=images.device) * 2 - 1
        radians, scale = turn * math.radians(self.spec.degrees), 1 + grow * self.spec.zoom
        return view.batch.replace(images=rotate_and_zoom(images, radians, scale))


class ResizedCrop(Transform[ResizedCropSpec]):
    def forward(self, view: View) -> Batch:
        grow, widen = torch.rand(2, len(view), device=view.images.device)
        area, ratio = 1 - grow * (1 - self.spec.least_area), self.spec.stretch ** (2 * widen - 1)
        sides = torch.stack([area * ratio, area / ratio], 1).sqrt().clamp_max(1)
        size = self.setup.preprocessing.size
        return view.batch.replace(images=resized_crop(view.images, sides, size))


class ColourJitter(Transform[ColourJitterSpec]):
    def forward(self, view: View) -> Batch:
        change = 2 * torch.rand(3, len(view), 1, 1, 1, device=view.images.device) - 1
        return view.batch.replace(images=jitter(view.images, *(1 + self.spec.strength * change)))
