"""Decoding files into uint8 pixels at working size."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from shiftkit.data.listing import list_images
from shiftkit.data.preprocessing import Preprocessing, centre_offset
from shiftkit.errors import ShiftkitError
from shiftkit.progress import Advance

Pixels = NDArray[np.uint8]

# Pillow goes by content, not by name, and would hand PostScript to another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
IMAGES_PER_JOB = 16
# Below this many pixels, threads spend longer contending for the interpreter than decoding.
THREADED_AREA = 96 * 96


def decode_into(
    pixels: Pixels,
    images: Sequence[str | Image.Image],
    preprocessing: Preprocessing,
    advance: Advance = lambda amount: None,
) -> dict[int, str]:
    """Fills pixels [N, H, W, C]. Returns why each unreadable image is so, by its position."""
    faults = {}

    def job(positions: range) -> int:
        area = 0
        for position in positions:
            try:
                image = _open(images[position])
                area = max(area, image.width * image.height)
                pixels[position] = _fit(_flatten(image, preprocessing.channels), preprocessing)
            except UnidentifiedImageError:
                faults[position] = "not an image in a format that can be read"
            except UNREADABLE as error:
                faults[position] = getattr(error, "strerror", None) or str(error)
        advance(len(positions))
        return area

    jobs = _ranges(len(images))
    for positions in jobs:
        if job(positions) >= THREADED_AREA:
            with ThreadPoolExecutor(torch.get_num_threads()) as threads:
                list(threads.map(job, jobs))
    return dict(sorted(faults.items()))


def read_images(path: str) -> Iterator[tuple[Image.Image, str | None]]:
    """Each image of a folder or list, upright and in eight bits, with its label if it has one."""
    listing = list_images(path)
    for name, label in zip(listing.names(), listing.labels, strict=True):
        try:
            image = _open(name)
            yield _flatten(image, 1 if Image.getmodebase(image.mode) == "L" else 3), label
        except UNREADABLE as error:
            raise ShiftkitError(f"{name} cannot be read ({error}). Mend or remove it.") from None


def _ranges(count: int) -> Iterator[range]:
    return (range(i, min(i + IMAGES_PER_JOB, count)) for i in range(0, count, IMAGES_PER_JOB))


def _open(image: str | Image.Image) -> Image.Image:
    if not isinstance(image, str):
        return ImageOps.exif_transpose(image)
    with Image.open(image, formats=FORMATS) as opened:
        ImageOps.exif_transpose(opened, in_place=True)
        return opened


def _flatten(image: Image.Image, channels: int) -> Image.Image:
    """Eight bits a channel, with anything transparent laid on white."""
    if image.mode.startswith(("I", "F")):
        # `convert` would clip these to 255 rather than scale them.
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values go outside 0 to {white}; save it with 8 or 16 bits")
        if "transparency" in image.info:
            values = np.where(values == image.info["transparency"], white, values)
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _fit(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    height, width = preprocessing.stored_size
    box = None
    if preprocessing.resize == "crop":
        scale = max(height / image.height, width / image.width)
        top, bottom = _window(image.height, scale, height, preprocessing.size[0])
        left, right = _window(image.width, scale, width, preprocessing.size[1])
        box = (left, top, right, bottom)
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    return np.asarray(image.resize((width, height), resample, box)).reshape(height, width, -1)


def _window(side: int, scale: float, stored: int, seen: int) -> tuple[float, float]:
    """The span of `side` to store, such that its centre is the centre of the resized whole."""
    resized = max(stored, int(side * scale + 1e-9))
    start = min(centre_offset(resized, seen) - centre_offset(stored, seen), resized - stored)
    return start * side / resized, (start + stored) * side / resized
