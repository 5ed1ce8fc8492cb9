"""How a backbone wants its images."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Preprocessing:
    """Images are resized to `stored_size`. The backbone sees `size` of that: the centre, or
    wherever augmentation crops."""

    size: tuple[int, int]  # height, width
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)  # one value for grey, three for RGB
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    crop: float = 1.0  # `size` as a share of `stored_size`
    resize: Literal["crop", "squash"] = "crop"  # keep the proportions, or the whole frame
    interpolation: str = "bilinear"

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def stored_size(self) -> tuple[int, int]:
        height, width = self.size
        return math.floor(height / self.crop), math.floor(width / self.crop)


def centre_offset(whole: int, part: int) -> int:
    """Rounds as torchvision does, so that a checkpoint sees the pixels that it was scored on."""
    return round((whole - part) / 2)
