"""Decoding, the store, and augmentation."""

import math
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from shiftkit import ShiftkitError
from shiftkit.data import images, store
from shiftkit.data.images import decode_into
from shiftkit.data.listing import Listing
from shiftkit.parts import Preprocessing
from shiftkit_basics.augment import (
    jitter,
    random_crop,
    random_mirror,
    random_shift,
    resized_crop,
    rotate_and_zoom,
)
from support import identical, weights

GREY = np.random.default_rng(0).integers(0, 256, (8, 12), dtype=np.uint8)


def decoded(image, name, **options):
    image.save(name, **options)
    preprocessing = Preprocessing((8, 12))
    pixels = store.allocate(1, preprocessing)
    assert not decode_into(pixels, [name], preprocessing)
    return pixels[0]


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (Image.fromarray(GREY), "grey.bmp"),
        (Image.fromarray(GREY).convert("P"), "palette.gif"),
        (Image.fromarray(GREY).convert("RGBA"), "opaque.png"),
        (Image.fromarray(GREY).convert("CMYK"), "print.tif"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.png"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.tif"),
        (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), "big-endian.TIFF"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.pgm"),
        (Image.fromarray(GREY).convert("LA"), "opaque-grey.PNG"),
        (Image.fromarray(GREY.astype(np.float32) / 255), "float.tif"),
    ],
)
def test_every_mode_gives_the_same_pixels(image, name):
    assert (decoded(image, name) == GREY[..., None]).all()


def test_exif_rotation_is_undone():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (decoded(Image.fromarray(np.rot90(GREY)), "turned.png", exif=exif)[..., 0] == GREY).all()


def scene(width, height):
    """Smooth colours, under hard stripes that would show any shift."""
    y, x = np.mgrid[:height, :width]
    stripes = 160 * ((x * 11 // width + y * 7 // height) % 2)
    return Image.fromarray(np.dstack([x * 255 // width, y * 255 // height, stripes]).astype("u1"))


def lying(image, orientation):
    """As a camera stores it, with the EXIF that stands it up again."""
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    image = image.copy()
    image.info["exif"] = exif.tobytes()
    exif[0x0112] = orientation
    stored = ImageOps.exif_transpose(image)
    stored.info.clear()
    return stored, exif.tobytes()


def read(name, preprocessing):
    pixels = store.allocate(1, preprocessing)
    assert not decode_into(pixels, [name], preprocessing)
    return pixels[0].astype(int)


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("IMG_1.HEIC", "RGB"),
        ("a.webp", "RGB"),
        ("a.avif", "RGB"),
        ("a.tif", "RGB"),
        ("print.JPG", "CMYK"),
    ],
)
def test_every_format_gives_the_upright_photo(name, mode, orientation):
    stored, exif = lying(scene(96, 64), orientation)
    quality = {} if name.endswith("tif") else {"quality": 95}
    stored.convert(mode).save(name, exif=exif, **quality)
    size = Preprocessing((16, 24))
    assert abs(read(name, size) - read(scene(96, 64), size)).mean() < 3


@pytest.mark.parametrize("resize", ["crop", "squash"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_decode_stays_close_to_the_full_one(orientation, resize, monkeypatch):
    stored, exif = lying(scene(801, 601), orientation)  # 1 more than a multiple of 8 is the worst
    stored.save("photo.jpg", exif=exif, quality=95)
    size = Preprocessing((28, 28), crop=0.875, resize=resize, interpolation="bicubic")
    full = read("photo.jpg", size)
    monkeypatch.setattr(images, "CAMERA_PIXELS", 801 * 601)
    assert images._open("photo.jpg", 32)[0].size == (101, 76)
    assert abs(read("photo.jpg", size) - full).mean() < 1


def test_nearest_picks_from_the_whole_photo(monkeypatch):
    scene(801, 601).save("photo.jpg")
    size = Preprocessing((28, 28), interpolation="nearest")
    full = read("photo.jpg", size)
    monkeypatch.setattr(images, "CAMERA_PIXELS", 801 * 601)
    assert (read("photo.jpg", size) == full).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("side", "reason"), [(14_200, "truncated"), (16_001, "256 million"), (60_000, "256 million")]
)
def test_the_pixel_limit_is_above_a_phones_and_read_from_the_header(side, reason):
    Image.new("1", (8, 8)).save("vast.png")
    png = bytearray(Path("vast.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("vast.png").write_bytes(png)
    size, theirs = Preprocessing((4, 4)), Image.MAX_IMAGE_PIXELS
    assert reason in decode_into(store.allocate(1, size), ["vast.png"], size)[0]
    assert theirs == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "heic", "png", "gif", "tif", "webp", "avif", "bmp"])
def test_a_half_copied_file_is_named(suffix):
    scene(96, 64).save(name := f"cut.{suffix}")
    whole, size = Path(name).read_bytes(), Preprocessing((4, 4))
    for length in (0, 20, len(whole) // 2, len(whole) * 4 // 5):
        Path(name).write_bytes(whole[:length])
        assert decode_into(store.allocate(1, size), [name], size)[0]


def test_transparency_is_white():
    assert (decoded(Image.new("RGBA", (12, 8)), "clear.png") == 255).all()


def test_the_store_orders_rows_by_content_and_knows_where_each_came_from():
    shades = list(range(0, 250, 5))

    def build(shades):
        images = [Image.new("L", (100, 100), shade) for shade in shades]
        listing = Listing("", ["missing.png", *images], [None] * 51)
        return store.build_store([listing, listing], Preprocessing((4, 4)), lambda n: None)

    built = build(shades)
    assert torch.equal(built.images, build(shades[::-1]).images)
    assert list(built.unreadable) == ["missing.png"]
    for shelf in built.shelves:
        assert built.images[shelf.rows, 0, 0, 0].tolist() == [
            shades[p - 1] for p in shelf.positions
        ]


def test_a_store_on_disk_trains_the_same(train, monkeypatch, tmp_path):
    in_memory = weights(train())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 0)
    assert isinstance(store.allocate(1, Preprocessing((4, 4))), np.memmap)
    assert identical(in_memory, weights(train()))


def test_unreadable_images_are_named_together_and_skipped_only_on_request(train, target, tmp_path):
    damaged = shutil.copytree(target, tmp_path / "damaged")
    (damaged / "empty.jpg").touch()
    (damaged / "cut.png").write_bytes(next(target.rglob("*.png")).read_bytes()[:200])
    with pytest.raises(ShiftkitError, match=r"(?s)cut.png.*empty.jpg.*skip_unreadable"):
        train(target=damaged, out="out")
    assert not (tmp_path / "out").exists()
    run = train(target=damaged, set={"data.skip_unreadable": True})
    assert identical(weights(run), weights(train()))
    assert len(run.metrics["unreadable"]) == 2


def test_each_image_gets_its_own_crop_and_mirror():
    torch.manual_seed(0)
    image = torch.arange(2 * 4 * 6).view(2, 4, 6)
    crops = random_mirror(random_crop(image.expand(400, -1, -1, -1), (3, 4)))
    windows = [image[:, y : y + 3, x : x + 4] for y in range(2) for x in range(3)]
    possible = {str(each.tolist()) for window in windows for each in (window, window.flip(2))}
    assert {str(crop.tolist()) for crop in crops} == possible


@pytest.mark.parametrize(("side", "most"), [(28, 4), (56, 8)])
def test_the_shift_follows_the_image_size(side, most):
    torch.manual_seed(0)
    images = torch.zeros(300, 1, side, side)
    images[:, :, side // 2, side // 2] = 1
    moved = random_shift(images, 1 / 7).nonzero()[:, 2] - side // 2
    assert set(moved.tolist()) == set(range(-most, most + 1))


def test_rotation_is_rigid_in_an_oblong_image():
    image = torch.rand(1, 1, 4, 8)
    turned = rotate_and_zoom(image, torch.tensor([math.pi / 2]), torch.ones(1))
    assert torch.equal(turned[..., 2:6], image[..., 2:6].rot90(1, (2, 3)))


def test_colour_jitter_equals_pillows_enhancers():
    pixels = np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8)
    factors = torch.tensor([[1.3, 0.7], [0.6, 1.2], [1.4, 0.8]])
    images = torch.tensor(pixels).permute(2, 0, 1).expand(2, 3, 9, 9) / 255
    for ours, own in zip(jitter(images, *factors.view(3, 2, 1, 1, 1)), factors.T, strict=True):
        image = Image.fromarray(pixels)
        enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
        for enhancer, factor in zip(enhancers, own.tolist(), strict=True):
            image = enhancer(image).enhance(factor)
        np.testing.assert_allclose(ours.permute(1, 2, 0) * 255, image, atol=3.5)


def test_a_resized_crop_has_its_sides_and_stays_inside():
    steps = (torch.arange(100.0) + 0.5) / 100
    places = torch.stack(torch.meshgrid(steps, steps, indexing="xy")).expand(200, 2, 100, 100)
    windows = resized_crop(places, torch.tensor([[0.5, 0.8]]).expand(200, 2), (10, 20))
    first, last = windows[:, :, 0, 0], windows[:, :, -1, -1]
    torch.testing.assert_close(last - first, torch.tensor([0.5 * 0.95, 0.8 * 0.9]).expand(200, 2))
    assert first[:, 0].max() - first[:, 0].min() > 0.4
