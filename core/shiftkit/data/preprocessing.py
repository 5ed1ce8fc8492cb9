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
    # Where an odd margin puts the centre: as torchvision rounds it, or as transformers does.
    rounding: Literal["to-even", "down"] = "to-even"

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def stored_size(self) -> tuple[int, int]:
        height, width = self.size
        return math.floor(height / self.crop), math.floor(width / self.crop)

    def centre_offset(self, whole: int, part: int) -> int:
        """Exact, so that a checkpoint sees the pixels that it was scored on."""
        return round((whole - part) / 2) if self.rounding == "to-even" else (whole - part) // 2

    @property
    def centre(self) -> tuple[slice, slice]:
        """The rows and columns of a stored image that the backbone sees."""
        top, left = map(self.centre_offset, self.stored_size, self.size, strict=True)
        return slice(top, top + self.size[0]), slice(left, left + self.size[1])

    def in_words(self, normalised: bool = True) -> str:
        (height, width), (tall, wide) = self.size, self.stored_size
        if self.resize == "squash":
            resize = f"resize to {tall}x{wide}"
        elif tall == wide:
            resize = f"resize the shorter side to {tall}"
        else:
            resize = f"resize to cover {tall}x{wide}"
        steps = ["RGB" if self.channels == 3 else "grey", f"{resize} ({self.interpolation})"]
        if self.resize == "crop" or self.size != self.stored_size:
            steps.append(f"crop the centre {height}x{width}")
        steps.append("scale to 0..1")
        for name, values in (("mean", self.mean), ("std", self.std)) if normalised else ():
            steps.append(f"{name} " + ",".join(f"{each:g}" for each in values))
        return "; ".join(steps)


def crop_share(cropped: int, resized: int) -> float:
    """The `crop` of a Resize(resized) and a CenterCrop(cropped), safe from rounding down."""
    share = cropped / resized
    return share if cropped / share >= resized else share - 1e-9
