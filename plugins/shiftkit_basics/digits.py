"""Domains of digits that come with installed packages, so that nothing is downloaded."""

import random
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from shiftkit.parts import Dataset, read_images
from shiftkit_basics import HandwrittenDigitsSpec, PrintedDigitsSpec, RotatedDigitsSpec

SIDE = 32
FONTS = (
    *("DejaVuSans", "DejaVuSans-Oblique", "DejaVuSans-Bold", "DejaVuSansMono"),
    *("DejaVuSansMono-Oblique", "DejaVuSerif", "DejaVuSerif-Italic", "DejaVuSerif-Bold"),
    *("STIXGeneral", "STIXGeneralItalic", "STIXGeneralBol", "cmr10", "cmss10", "cmtt10"),
)


class PrintedDigits(Dataset[PrintedDigitsSpec]):
    def labelled_images(self) -> Iterator[tuple[Image.Image, str]]:
        import matplotlib

        folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
        fonts = [ImageFont.truetype(folder / f"{name}.ttf", 2 * SIDE) for name in FONTS]
        choose = random.Random(0)
        for digit in "0123456789" * self.spec.per_class:
            page = Image.new("L", (3 * SIDE, 3 * SIDE))
            ImageDraw.Draw(page).text(
                (1.5 * SIDE, 1.5 * SIDE),
                digit,
                fill=255,
                font=choose.choice(fonts),
                anchor="mm",
                stroke_width=choose.randint(0, 2),
            )
            page = page.rotate(choose.uniform(-10, 10), Image.Resampling.BILINEAR)
            yield ImageOps.pad(page.crop(page.getbbox()), (SIDE, SIDE)), digit


class HandwrittenDigits(Dataset[HandwrittenDigitsSpec]):
    def labelled_images(self) -> Iterator[tuple[Image.Image, str]]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        for ink, digit in zip(digits.images, digits.target, strict=True):  # ink runs from 0 to 16
            yield Image.fromarray(np.rint(ink * 255 / 16).astype(np.uint8)), str(digit)


class RotatedDigits(Dataset[RotatedDigitsSpec]):
    def labelled_images(self) -> Iterator[tuple[Image.Image, str | None]]:
        for image, label in self._upright():
            # By content, since an image's place in its folder would tell its class.
            split = "train" if zlib.crc32(image.tobytes()) % 4 else "test"
            if self.spec.split in ("all", split):
                yield image.rotate(self.spec.degrees, Image.Resampling.BILINEAR), label

    def _upright(self) -> Iterable[tuple[Image.Image, str | None]]:
        if self.spec.images:
            return read_images(self.spec.images)
        # Eight pixels are too few to turn, and these digits have no margin to turn in.
        return (
            (ImageOps.expand(image.resize((24, 24), Image.Resampling.BILINEAR), 2), label)
            for image, label in HandwrittenDigits(HandwrittenDigitsSpec()).labelled_images()
        )
