from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from shiftkit.data.preprocessing import Preprocessing
from shiftkit.parts.base import Part, Setup
from shiftkit.parts.prompt import Prompting
from shiftkit.recipe.spec import Spec


def as_grey(images: Tensor) -> Tensor:
    """Grey or RGB floats [B, C, H, W] to [B, 1, H, W], weighing the colours as Pillow does."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


class Backbone[S: Spec](Part[S]):
    """Images to features. A subclass sets `width`, and defines `preprocessing` and `encode`."""

    width: int
    # If it takes "tokens" or "prefixes": their width, and how many blocks it has.
    token_width: int
    depth: int
    # If it takes "text": the width of a word's embedding.
    word_width: int
    mean: Tensor
    std: Tensor

    def __init__(self, spec: S, setup: Setup, size: int | None = None) -> None:
        """With `size`, it sees the run's images scaled to that many pixels a side."""
        if size:
            setup = replace(setup, preprocessing=replace(setup.preprocessing, size=(size, size)))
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

    @classmethod
    def takes(cls, spec: S) -> set[str]:
        """Those of its spec's `gives` that this very architecture supports. It loads no weights."""
        return spec.gives()

    def encode(self, images: Tensor) -> Tensor:
        """Normalised images [B, C, H, W] to features [B, width]."""
        raise NotImplementedError

    def prompted(
        self, images: Tensor, prompts: Sequence[Prompting], shared: dict[str, Any]
    ) -> Tensor:
        """As `forward`, with prompts or none. What it puts in `shared` comes back with the next
        pass over the same images."""
        raise NotImplementedError

    def encode_text(self, texts: Sequence[str], context: Tensor | None = None) -> Tensor:
        """K texts to [K, width], each after the embeddings `context` [1 or K, L, word_width]."""
        raise NotImplementedError

    def text_scale(self) -> Tensor:
        """The factor from the cosine between an image and a text to a logit."""
        raise NotImplementedError

    def as_classifier(self, weight: Tensor, bias: Tensor) -> nn.Module | None:
        """Its library's own classifier, if there is one, with this last layer: [K, width], [K]."""
        return None

    def probabilities_in(self, output: Any) -> Tensor:
        """What that classifier's output says of each class, [B, K]."""
        return output.softmax(1)

    def as_saved(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """That classifier's state, keyed as the user's checkpoint was."""
        return dict(state)

    def weights_origin(self) -> str | None:
        """The pretrained weights that it started from, for the manifest."""
        return None

    def normalised(self, images: Tensor) -> Tensor:
        """Takes grey or RGB in [0, 1] at any size, so two backbones can share one view."""
        wanted = self.setup.preprocessing
        if images.shape[-2:] != wanted.size:
            mode = "bicubic" if wanted.interpolation == "bicubic" else "bilinear"
            images = interpolate(images, wanted.size, mode=mode, antialias=True)
        if images.shape[1] > wanted.channels:
            images = as_grey(images)
        return (images - self.mean).div_(self.std).contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.encode(self.normalised(images))
