"""An image processor's work as a `Preprocessing`."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from shiftkit import ShiftkitError
from shiftkit.parts import Preprocessing, as_input, crop_share

# In grey levels. Resizing by Pillow and by torch rounds differently.
MOST_MEAN_DIFFERENCE = 1.0


def preprocessing_like(processor: Any) -> Preprocessing | None:
    """None unless it gives the processor's own pixels: classes read the settings differently."""
    if getattr(processor, "do_flip_channel_order", False):
        raise ShiftkitError(
            "this model takes BGR images, and shiftkit gives RGB. Wrap it in a module that swaps "
            "the channels, and give that in Python."
        )
    if not (getattr(processor, "do_resize", False) and getattr(processor, "size", None)):
        return None
    random = np.random.default_rng(0)
    # Several shapes, since whether a crop is a pixel off depends on the margin.
    images = [
        Image.fromarray(random.integers(0, 256, (30, 45, 3), dtype=np.uint8)).resize((width, 360))
        for width in (360, 401, 452, 483, 539, 577, 618, 655)
    ]
    theirs = [processor(image, return_tensors="pt")["pixel_values"] for image in images]
    if theirs[0].ndim != 4 or len({each.shape for each in theirs}) > 1:
        return None
    guess = _from_settings(processor, *theirs[0].shape[2:])
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (guess.mean, guess.std))
    differences = (as_input(images, guess) - (torch.cat(theirs) * std + mean)).abs()
    return guess if 255 * differences.mean((1, 2, 3)).max() < MOST_MEAN_DIFFERENCE else None


def _from_settings(processor: Any, height: int, width: int) -> Preprocessing:
    shortest, side = processor.size.get("shortest_edge"), min(height, width)
    resized = shortest or min(
        processor.size.get("height") or side, processor.size.get("width") or side
    )
    if shortest and (share := getattr(processor, "crop_pct", None)):  # as ConvNeXt's
        shortest, resized = (True, int(shortest / share)) if shortest < 384 else (False, side)
    mean, std = np.zeros(3), np.ones(3)
    if processor.do_normalize:
        mean, std = mean + processor.image_mean, std * processor.image_std
    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    return Preprocessing(
        size=(height, width),
        mean=tuple((mean / scale).tolist()),
        std=tuple((std / scale).tolist()),
        crop=crop_share(side, max(side, resized)),
        resize="crop" if shortest else "squash",
        interpolation=Image.Resampling(processor.resample).name.lower(),
        rounding="down",
    )
