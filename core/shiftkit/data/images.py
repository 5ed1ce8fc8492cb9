"""Decoding files into uint8 pixels at working size."""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from shiftkit.data.listing import list_images
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.errors import ShiftkitError
from shiftkit.progress import Advance

register_heif_opener()

Pixels = NDArray[np.uint8]

# Pillow goes by content, not by name, and would hand PostScript to another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "HEIF")
# Above the 200 megapixels of a phone's largest photos, which Pillow's own limit would refuse.
MOST_PIXELS = 256_000_000
# A JPEG from this size up is decoded at a half, a quarter or an eighth of it, but at no less than
# DETAIL times the working size.
CAMERA_PIXELS = 2_000_000
DETAIL = 2
IMAGES_PER_JOB = 16
# Below this many pixels, threads spend longer contending for the interpreter than decoding.
THREADED_AREA = 96 * 96


class Frame(NamedTuple):
    """An upright photo of width × height, whose point (x, y) was decoded at `place(x, y)`."""

    width: int
    height: int
    reduction: int = 1
    left: float = 0
    top: float = 0

    def place(self, x: float, y: float) -> tuple[float, float]:
        return self.left + x / self.reduction, self.top + y / self.reduction


def decode_into(
    pixels: Pixels,
    images: Sequence[str | Image.Image],
    preprocessing: Preprocessing,
    advance: Advance = lambda amount: None,
) -> dict[int, str]:
    """Fills pixels [N, H, W, C]. Returns why each unreadable image is so, by its position."""
    faults = {}
    # A reduced decode averages pixels, where "nearest" picks one.
    side = None if preprocessing.interpolation == "nearest" else max(preprocessing.stored_size)

    def job(positions: range) -> int:
        area = 0
        for position in positions:
            try:
                image, frame = _open(images[position], side)
                area = max(area, image.width * image.height)
                image = _flatten(image, preprocessing.channels)
            except MemoryError:
                raise
            except Exception as error:  # decoders raise all kinds for a damaged file
                faults[position] = _reason(error)
            else:
                pixels[position] = _fit(image, frame, preprocessing)
        advance(len(positions))
        return area

    jobs = _ranges(len(images))
    with _own_pixel_limit():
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
            with _own_pixel_limit():
                image, _ = _open(name)
            image = _flatten(image, 1 if Image.getmodebase(image.mode) == "L" else 3)
        except Exception as error:
            reason = _reason(error)
            raise ShiftkitError(f"{name} cannot be read ({reason}). Mend or remove it.") from None
        yield image, label


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not an image in a format that can be read"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has over {MOST_PIXELS // 10**6} million pixels, the limit; scale it down"
    return getattr(error, "strerror", None) or " ".join(str(error).split()) or repr(error)


@contextmanager
def _own_pixel_limit() -> Iterator[None]:
    """Pillow warns at its limit and refuses at twice that. `_open` refuses what lies between."""
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


def _ranges(count: int) -> Iterator[range]:
    return (range(i, min(i + IMAGES_PER_JOB, count)) for i in range(0, count, IMAGES_PER_JOB))


def _open(image: str | Image.Image, side: int | None = None) -> tuple[Image.Image, Frame]:
    """The image upright. If it is wanted at `side` pixels, it may be smaller than its frame."""
    if not isinstance(image, str):
        upright = ImageOps.exif_transpose(image)
        return upright, Frame(*upright.size)
    with Image.open(image, formats=FORMATS) as opened:
        area, frame = math.prod(opened.size), None
        if area > MOST_PIXELS:
            raise Image.DecompressionBombError
        if side and area >= CAMERA_PIXELS and opened.format in ("JPEG", "MPO"):
            frame = _reduce(opened, DETAIL * side)
        ImageOps.exif_transpose(opened, in_place=True)
        return opened, frame or Frame(*opened.size)


def _reduce(jpeg: Image.Image, side: int) -> Frame | None:
    """Has the decoder drop the detail that is not needed for `side` pixels either way."""
    width, height = jpeg.size
    if (drafted := jpeg.draft(None, (side, side))) is None:
        return None
    _, _, right, bottom = drafted[1]
    reduction = round(width / right)
    # Its last column and row may reach past the photo. Turned upright, they may come first.
    spare_x, spare_y = jpeg.width - right, jpeg.height - bottom
    turn = jpeg.getexif().get(ExifTags.Base.Orientation)
    if turn in (5, 6, 7, 8):
        width, height, spare_x, spare_y = height, width, spare_y, spare_x
    left, top = spare_x * (turn in (2, 3, 6, 7)), spare_y * (turn in (3, 4, 7, 8))
    return Frame(width, height, reduction, left, top)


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


def _fit(image: Image.Image, frame: Frame, preprocessing: Preprocessing) -> Pixels:
    """Resizes the whole frame, and keeps the middle of that."""
    height, width = tall, wide = preprocessing.stored_size
    top = left = 0
    if preprocessing.resize == "crop":
        scale = max(height / frame.height, width / frame.width)
        tall, top = _window(frame.height, scale, 0, preprocessing)
        wide, left = _window(frame.width, scale, 1, preprocessing)

    def resized(left: int, top: int, width: int, height: int) -> Image.Image:
        first = frame.place(left * frame.width / wide, top * frame.height / tall)
        last = frame.place(
            (left + width) * frame.width / wide, (top + height) * frame.height / tall
        )
        resample = Image.Resampling[preprocessing.interpolation.upper()]
        return image.resize((width, height), resample, (*first, *last))

    # Resizing only the middle rounds some pixels the other way, and an imported model should see
    # those of its own pipeline. So that is left to long strips and photos decoded small.
    if frame.reduction == 1 and tall * wide <= 3 * height * width:
        kept = resized(0, 0, wide, tall).crop((left, top, left + width, top + height))
    else:
        kept = resized(left, top, width, height)
    return np.asarray(kept).reshape(height, width, -1)


def _window(side: int, scale: float, axis: int, preprocessing: Preprocessing) -> tuple[int, int]:
    """The resized `side`, and where in it to start storing so that the centres are the same."""
    stored, seen = preprocessing.stored_size[axis], preprocessing.size[axis]
    resized = max(stored, int(side * scale + 1e-9))
    start = preprocessing.centre_offset(resized, seen) - preprocessing.centre_offset(stored, seen)
    return resized, min(start, resized - stored)
