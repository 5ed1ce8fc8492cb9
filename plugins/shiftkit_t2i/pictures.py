"""Tensors as pictures."""

from collections.abc import Mapping

from PIL import Image, ImageDraw
from torch import Tensor

from shiftkit_t2i.conditions import Size, as_bytes, conform

LEAST_SIDE, MOST_SIDE = 64, 256
HEADING_WIDTH, GAP = 150, 4


def as_pictures(images: Tensor) -> list[Image.Image]:
    """From floats [B, C, H, W] in [0, 1]."""
    pixels = as_bytes(images).permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
    return [Image.fromarray(each) for each in pixels]


def grid(rows: Mapping[str, Tensor], size: Size) -> Image.Image:
    """One row of images after each heading."""
    zoom = min(max(size[0], LEAST_SIDE), MOST_SIDE) / size[0]
    height, width = (round(side * zoom) for side in size)
    resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
    columns = max(map(len, rows.values()))
    whole = (HEADING_WIDTH + columns * (width + GAP), GAP + len(rows) * (height + GAP))
    page = Image.new("RGB", whole, "lightgrey")
    for row, (heading, images) in enumerate(rows.items()):
        top = GAP + row * (height + GAP)
        ImageDraw.Draw(page).text(
            (2 * GAP, top + height / 2), heading, "black", anchor="lm", font_size=14
        )
        for column, picture in enumerate(as_pictures(conform(images, 3, size))):
            left = HEADING_WIDTH + column * (width + GAP)
            page.paste(picture.resize((width, height), resample), (left, top))
    return page
