from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from shiftkit.data.preprocessing import Preprocessing
from shiftkit.parts.base import Part, S, Setup
from shiftkit.parts.prompt import Prompting


def as_grey(images: Tensor) -> Tensor:
    """Grey or RGB floats [B, C, H, W] to [B, 1, H, W], weighing the colours as Pillow does."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


class Backbone(Part[S]):
    """Images to features. A subclass sets `width`, and defines `preprocessing` and `encode`."""

    width: int
    mean: Tensor
    std: Tensor

    def __init__(self, spec: S, setup: Setup) -> None:
        super().__init__(spec, setup)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(setup.preprocessing, name)).view(1, -1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    @classmethod
    def preprocessing(cls, spec: S, size: tuple[int, int] | None) -> Preprocessing:
        """How it wants images, at `size` if the recipe gives one.

        Called before any image or weight is read, so it is also the place to refuse a model.
        """
        raise NotImplementedError

    def encode(self, images: Tensor, prompts: Sequence[Prompting]) -> Tensor:
        """Normalised images [B, C, H, W] to features [B, width]."""
        raise NotImplementedError

    def weights_origin(self) -> str | None:
        """The pretrained weights that it started from, for the manifest."""
        return None

    def forward(self, images: Tensor, prompts: Sequence[Prompting] = ()) -> Tensor:
        """Takes grey or RGB in [0, 1] at any size, so two backbones can share one view."""
        wanted = self.setup.preprocessing
        if images.shape[-2:] != wanted.size:
            mode = "bicubic" if wanted.interpolation == "bicubic" else "bilinear"
            images = interpolate(images, wanted.size, mode=mode, antialias=True)
        if images.shape[1] > wanted.channels:
            images = as_grey(images)
        normalised = (images - self.mean).div_(self.std)
        return self.encode(normalised.contiguous(memory_format=torch.channels_last), prompts)
