"""Finding the images under a folder, and the level of folders that names their classes."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import takewhile

from shiftkit.data.classes import folded
from shiftkit.errors import ShiftkitError, some_of

# A file with one of these endings is meant as an image: if it cannot be decoded, we say so.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# What archivers, a NAS and Windows leave among people's files. It holds copies of their images.
CLUTTER = ("__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information")
SPLIT_NAME = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.I)

Folders = tuple[str, ...]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_folder(root: str, classes: Collection[str] | None) -> list[tuple[str, str | None]]:
    """Each image's path and label. Without `classes`, its subfolders define them."""
    images = list(walk(root, is_image_name))
    labels = labels_by_folder(root, [folders for _, folders in images], classes)
    return [(path, label) for (path, _), label in zip(images, labels, strict=True)]


def labels_by_folder(
    root: str, places: Sequence[Folders], classes: Collection[str] | None
) -> list[str | None]:
    """The label of each image, from the folders that lead to it."""
    branches = set(places)
    level = (
        _defining_level(root, branches) if classes is None else _matching_level(branches, classes)
    )
    return [each[level] if level is not None and level < len(each) else None for each in places]


def walk(
    path: str,
    wanted: Callable[[str], bool],
    folders: Folders = (),
    above: frozenset[str] = frozenset(),
) -> Iterator[tuple[str, Folders]]:
    """Each file whose name is `wanted`, with the folders that lead to it."""
    real = os.path.realpath(path)
    if real in above:  # a link back to a folder that we are inside
        return
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in CLUTTER:
            continue
        if entry.is_dir():
            yield from walk(entry.path, wanted, (*folders, entry.name), above | {real})
        elif wanted(entry.name):
            yield entry.path, folders


def _defining_level(root: str, branches: set[Folders]) -> int:
    """The first level at which folders differ, which passes over wrappers such as images/."""
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*branches, strict=False))
    shared = tuple(names[0] for names in levels)
    level = len(shared) - 1 if branches == {shared} and shared else len(shared)
    inside: dict[str, set[str]] = defaultdict(set)
    for folders in (each for each in branches if len(each) > level):
        inside[folders[level]].update(folders[level + 1 : level + 2])
    _refuse_splits_and_domains(os.path.join(root, *shared), inside)
    return level


def _refuse_splits_and_domains(parent: str, inside: dict[str, set[str]]) -> None:
    """`inside` has the subfolders of each folder that would be a class."""
    splits = sorted(filter(SPLIT_NAME.search, inside))
    if len(splits) > 1 and any(inside[name] for name in splits):
        likely = max(splits, key=lambda name: "train" in name.lower())
        raise ShiftkitError(
            f"{parent} holds the splits {', '.join(splits)}, not classes. "
            f"Name one of them, as in {os.path.join(parent, likely)}."
        )
    if len(inside) > 1 and len(repeated := set.intersection(*inside.values())) > len(inside):
        raise ShiftkitError(
            f"in {parent}, the classes could be {some_of(sorted(inside), 3)}, or the folders in "
            f"each of them ({some_of(sorted(repeated), 3)}). Name one of the first, or give a list."
        )


def _matching_level(branches: set[Folders], classes: Collection[str]) -> int | None:
    """The level at which folders spell the most classes. "04" is a month, and not the class "4"."""
    names = set(map(folded, classes))
    found: dict[int, set[str]] = defaultdict(set)
    for folders in branches:
        for level, name in enumerate(map(folded, folders)):
            if name in names:
                found[level].add(name)
    return max(sorted(found), key=lambda level: len(found[level]), default=None)
