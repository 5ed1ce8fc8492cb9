"""An image processor's work as a `Preprocessing`."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from shiftkit.parts import Preprocessing, as_input, crop_share

# In grey levels. Resizing by Pillow and by torch rounds differently.
MOST_MEAN_DIFFERENCE = 1.0


def preprocessing_like(processor: Any) -> Preprocessing | None:
    """None unless it gives the processor's own pixels: classes read the settings differently."""
    if not (getattr(processor, "do_resize", False) and getattr(processor, "size", None)):
        return None
    noise = np.random.default_rng(0).integers(0, 256, (30, 45, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize((540, 360), Image.Resampling.NEAREST)
    theirs = processor(image, return_tensors="pt")["pixel_values"]
    if theirs.ndim != 4:
        return None
    guess = _from_settings(processor, *theirs.shape[2:])
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (guess.mean, guess.std))
    difference = (as_input([image], guess) - (theirs * std + mean)).abs().mean()
    return guess if 255 * difference < MOST_MEAN_DIFFERENCE else None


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
    )
