"""Every image of a run, decoded once into one uint8 tensor."""

import hashlib
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import platformdirs
import torch
from torch import Tensor

from shiftkit.data.images import Pixels, decode_into
from shiftkit.data.listing import Listing
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.progress import Advance

MOST_BYTES_IN_MEMORY = 2 << 30


@dataclass(frozen=True)
class Shelf:
    """One listing's readable images."""

    rows: range  # where they lie in the store
    positions: list[int]  # where each stood in the listing
    digests: list[bytes]  # of each one's pixels


@dataclass(frozen=True)
class Store:
    images: Tensor  # [N, C, H, W], channels last
    shelves: list[Shelf]
    unreadable: dict[str, str]  # the reason, by path


def build_store(
    listings: Sequence[Listing], preprocessing: Preprocessing, advance: Advance
) -> Store:
    """Each listing's rows are ordered by a hash of their pixels, since a path tells the class."""
    pixels = allocate(sum(map(len, listings)), preprocessing)
    unreadable: dict[str, str] = {}
    shelves, start = [], 0
    for listing in listings:
        own = pixels[start : start + len(listing)]
        faults = decode_into(own, listing.images, preprocessing, advance)
        names = listing.names()
        unreadable |= {names[position]: reason for position, reason in faults.items()}
        readable = (position for position in range(len(own)) if position not in faults)
        digests = {position: hashlib.sha256(own[position].data).digest() for position in readable}
        order = sorted(digests, key=digests.__getitem__)
        _reorder(own, [*order, *faults])
        shelves.append(Shelf(range(start, start + len(order)), order, sorted(digests.values())))
        start += len(order)
    return Store(as_images(pixels[:start]), shelves, unreadable)


def allocate(count: int, preprocessing: Preprocessing) -> Pixels:
    return _zeros((count, *preprocessing.stored_size, preprocessing.channels))


def room_for(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor on the device if it fits there, and otherwise in memory or in a mapped file."""
    size = math.prod(shape) * dtype.itemsize
    if _fits(size, device):
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(_zeros((size,))).view(dtype).view(shape)


def _zeros(shape: tuple[int, ...]) -> Pixels:
    if math.prod(shape) <= MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, np.uint8)
    # The cache is on a disk, where the system's temporary folder is often in memory.
    folder = platformdirs.user_cache_dir("shiftkit", ensure_exists=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        # On a full disk, writing to a sparse file's mapping would kill the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, math.prod(shape))
        return np.memmap(file, np.uint8, "w+", shape=shape)


def as_images(pixels: Pixels) -> Tensor:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def on_device_if_it_fits(images: Tensor, device: torch.device) -> Tensor:
    return images.to(device) if _fits(images.nbytes, device) else images


def _fits(size: int, device: torch.device) -> bool:
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 3


def _reorder(pixels: Pixels, order: list[int]) -> None:
    """pixels[:] = pixels[order], cycle by cycle, because a second copy may not fit."""
    for first in range(len(order)):
        if order[first] == first:
            continue
        held, at = pixels[first].copy(), first
        while (source := order[at]) != first:
            pixels[at], order[at], at = pixels[source], at, source
        pixels[at], order[at] = held, at
