"""Captions and maps: what a row may carry in `Batch.extras`, beside its image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from shiftkit.data.batch import Batch
from shiftkit.data.images import decode_into
from shiftkit.data.listing import Images, Listing, PathOrImage, list_images
from shiftkit.data.metadata import Record, heading
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.data.store import allocate, as_images
from shiftkit.errors import ShiftkitError, did_you_mean, some_of
from shiftkit.recipe.schema import Data

CAPTION = "caption"
CAPTION_COLUMNS = ("text", "caption", "prompt")


def encode_texts(texts: Sequence[str]) -> Tensor:
    """UTF-8, padded with zeros [N, L], so that texts are indexed and joined like any field."""
    padded = np.array([text.encode(errors="replace") for text in texts], dtype=bytes)
    return torch.from_numpy(padded.view(np.uint8).reshape(len(texts), padded.itemsize))


def decode_texts(encoded: Tensor) -> list[str]:
    return [row.tobytes().rstrip(b"\0").decode() for row in encoded.cpu().numpy()]


def read_extras(
    listings: Sequence[Listing], data: Data, preprocessing: Preprocessing, captioned: Sequence[bool]
) -> dict[str, Tensor]:
    """What `[data]` asks for, with the listings' rows one after another."""
    extras = {
        name: read_centres([p for each in listings for p in map_paths(each, name)], preprocessing)
        for name in data.maps
    }
    if data.captions is not None:
        texts: list[str] = []
        for each, shown in zip(listings, captioned, strict=True):
            own = captions_of(each, data.captions, data.caption_column) if shown else None
            texts += own or [""] * len(each)
        extras[CAPTION] = encode_texts(texts)
    return extras


def read_batch(images: Images, preprocessing: Preprocessing, data: Data) -> tuple[list[str], Batch]:
    """New images, read as a run with this `[data]` reads its own: their names, and their rows.

    Those with no metadata have no maps.
    """
    names_classes = "{}" in (data.captions or "")
    listing = list_images(images, None if names_classes else (), data.has_extras())
    wanted = data if listing.records else Data(captions=data.captions)
    index = torch.full((len(listing),), -1)
    pixels = read_centres(listing.images, preprocessing)
    extras = read_extras([listing], wanted, preprocessing, [True])
    return listing.names(), Batch(index, torch.zeros_like(index), pixels, extras=extras)


def captions_of(listing: Listing, template: str, column: str | None = None) -> list[str]:
    """Each image's own caption, or else the template with its class in place of `{}`."""
    if column:
        _require_column(listing, heading(column), "data.caption_column")
    columns = [heading(column)] if column else CAPTION_COLUMNS
    # One folder, such as images/, names no class.
    has_classes = len(set(filter(None, listing.labels))) > 1

    def from_template(label: str | None) -> str:
        if label and has_classes:
            return template.replace("{}", label.replace("_", " "))
        return "" if "{}" in template else template

    records = listing.records or [Record()] * len(listing)
    return [
        record.first_of(columns) or from_template(label)
        for record, label in zip(records, listing.labels, strict=True)
    ]


def map_paths(listing: Listing, name: str) -> list[str]:
    _require_column(listing, column := heading(name), f"the map '{name}'")
    pairs = zip(listing.names(), listing.records, strict=True)
    if bare := [image for image, record in pairs if column not in record.cells]:
        raise ShiftkitError(
            f"{len(bare)} images in {listing.origin} have no '{name}' ({some_of(bare, 2)}). "
            "Give each one, or remove its line."
        )
    return [record.file(column) for record in listing.records]


def read_centres(images: Sequence[PathOrImage], preprocessing: Preprocessing) -> Tensor:
    """Files as uint8 [N, C, H, W], cut as an image is when no transform crops it."""
    pixels = allocate(len(images), preprocessing)
    if faults := decode_into(pixels, images, preprocessing):
        named = some_of((f"{images[at]}: {reason}" for at, reason in faults.items()), 3)
        raise ShiftkitError(f"{len(faults)} files cannot be read ({named}). Mend or remove them.")
    return as_images(pixels)[..., *preprocessing.centre]


def _require_column(listing: Listing, column: str, wanted_for: str) -> None:
    columns = {name for record in listing.records for name in record.cells}
    if column not in columns:
        remedy = did_you_mean(column, columns) if columns else "Give it a metadata.jsonl with one."
        raise ShiftkitError(f"{listing.origin} has no column '{column}' for {wanted_for}. {remedy}")
