"""Finding the images under a folder, and the level of folders that names their classes."""

import os
from collections.abc import Collection, Iterator
from itertools import takewhile

from shiftkit.data.classes import class_key
from shiftkit.errors import ShiftkitError

# A file with one of these endings is meant as an image: if it cannot be decoded, we say so.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}

Folders = tuple[str, ...]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_folder(root: str, known: Collection[str] | None) -> list[tuple[str, str | None]]:
    """Each image's path and label. `known` holds the keys of the classes, if they are settled."""
    images = list(_walk(root, (), frozenset()))
    branches = {folders for _, folders in images}
    level = _defining_level(root, branches) if known is None else _matching_level(branches, known)
    return [
        (path, folders[level] if level is not None and level < len(folders) else None)
        for path, folders in images
    ]


def _walk(path: str, folders: Folders, above: frozenset[str]) -> Iterator[tuple[str, Folders]]:
    real = os.path.realpath(path)
    if real in above:  # a link back to a folder that we are inside
        return
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk(entry.path, (*folders, entry.name), above | {real})
        elif is_image_name(entry.name):
            yield entry.path, folders


def _defining_level(root: str, branches: set[Folders]) -> int:
    """The first level at which folders differ, which passes over wrappers such as images/."""
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*branches, strict=False))
    shared = tuple(names[0] for names in levels)
    level = len(shared) - 1 if branches == {shared} and shared else len(shared)
    splits = {f[level] for f in branches if len(f) > level + 1 and f[level].lower() in SPLIT_NAMES}
    if len(splits) > 1:
        inner = os.path.join(root, *shared, max(splits, key=lambda name: "train" in name.lower()))
        raise ShiftkitError(
            f"{root} holds the splits {', '.join(sorted(splits))}, not classes. "
            f"Name one of them, as in {inner}."
        )
    return level


def _matching_level(branches: set[Folders], known: Collection[str]) -> int | None:
    """The first level at which some folder is named after a class."""
    levels = (i for folders in branches for i, f in enumerate(folders) if class_key(f) in known)
    return min(levels, default=None)
