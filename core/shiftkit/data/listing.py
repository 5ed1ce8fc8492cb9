"""What images a folder, list or data set holds, before any is opened."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shiftkit.data.classes import class_key, class_numbers
from shiftkit.data.folders import is_image_name, labels_by_folder, read_folder
from shiftkit.data.lists import LABEL_HEADINGS, read_list
from shiftkit.data.metadata import Record, read_metadata
from shiftkit.errors import ShiftkitError, some_of
from shiftkit.recipe.spec import DatasetSpec

if TYPE_CHECKING:
    from PIL.Image import Image

# A folder, a list file or one image file; or several of those, or of PIL images.
type Images = str | os.PathLike[str] | Image | Iterable[str | os.PathLike[str] | Image]

# An alias, since a dataclass would evaluate the annotation.
type PathOrImage = str | Image

NO_LABEL = -1


@dataclass(frozen=True)
class Listing:
    origin: str
    images: Sequence[PathOrImage]
    labels: Sequence[str | None]
    # Each image's line of metadata, if that was read.
    records: Sequence[Record] = ()

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, positions: Sequence[int]) -> Listing:
        def chosen[Item](column: Sequence[Item]) -> list[Item]:
            return [column[position] for position in positions] if column else []

        return Listing(self.origin, chosen(self.images), chosen(self.labels), chosen(self.records))

    def names(self) -> list[str]:
        """Each image's path, or its position if it has none."""
        return [
            image if isinstance(image, str) else f"#{position}"
            for position, image in enumerate(self.images)
        ]

    def label_numbers(self, classes: Sequence[str], reject_label: str | None = None) -> list[int]:
        """Each image's place in `classes`, or NO_LABEL.

        With a `reject_label`, other classes take the place after the last, unless no label at
        all is a class: then they are not labels, but folders by date or the like.
        """
        numbers = class_numbers(classes)
        keys = {label: class_key(label) for label in set(self.labels) if label}
        are_labels = not numbers.keys().isdisjoint(keys.values())
        other = len(classes) if reject_label and are_labels else NO_LABEL
        return [numbers.get(keys[label], other) if label else NO_LABEL for label in self.labels]

    def why_unscorable(self, classes: Sequence[str]) -> str | None:
        if any(number != NO_LABEL for number in self.label_numbers(classes)):
            return None
        found = sorted({label for label in self.labels if label})
        what = f"none of its labels ({some_of(found)})" if found else "no folder or label"
        return f"{self.origin} cannot be scored: {what} names a class ({some_of(classes)})."

    def require_scorable(self, classes: Sequence[str]) -> None:
        if reason := self.why_unscorable(classes):
            raise ShiftkitError(f"{reason} Name its class folders or labels after them.")


def list_images(
    images: Images | DatasetSpec, classes: Sequence[str] | None = None, with_metadata: bool = False
) -> Listing:
    """Lists images. Without `classes`, a folder's own subfolders define them.

    If it is read `with_metadata` and has some, that names the images, since the rest may be maps.
    """
    entries: Sequence[tuple[PathOrImage, str | None]]
    if isinstance(images, DatasetSpec):
        origin, entries = images.title(), list(images.load_class()(images).labelled_images())
    elif isinstance(images, str | os.PathLike):
        origin = str(Path(images).expanduser())
        if with_metadata and (described := read_metadata(origin)):
            return _list_described(origin, described, classes)
        entries = _read_path(origin, classes)
    else:
        origin = "the sequence"
        several = images if isinstance(images, Iterable) else [images]
        entries = [entry for each in several for entry in _read_item(each, classes)]
    if not entries:
        raise ShiftkitError(
            f"{origin} names no images (files ending in .jpg, .png and so on). Check it."
        )
    return Listing(origin, [image for image, _ in entries], [label for _, label in entries])


def list_split(folder: str, template: str) -> Listing:
    """The images of a domain's folder that a published list names, labelled by their folders.

    The list's paths begin with the folder's own name, and its labels are only numbers.
    """
    parent, name = os.path.split(folder)
    path = os.path.normpath(os.path.join(folder, template.replace("{}", name)))
    if not os.path.isfile(path):
        raise ShiftkitError(
            f"data.splits expects the list {path}. Put it there, or read whole folders with "
            "--set data.splits=false."
        )
    images = [image for image, _ in read_list(path, root=parent)]
    if not images:
        raise ShiftkitError(f"{path} names no images. Check it.")
    return Listing(folder, images, [Path(image).parent.name for image in images])


def _list_described(
    origin: str, described: Sequence[tuple[str, Record]], classes: Sequence[str] | None
) -> Listing:
    paths, records = zip(*described, strict=True)
    labels = [record.first_of(LABEL_HEADINGS) for record in records]
    if not any(labels) and os.path.isdir(origin):
        folders = [Path(os.path.relpath(path, origin)).parts[:-1] for path in paths]
        labels = labels_by_folder(origin, folders, classes)
    return Listing(origin, paths, labels, records)


def _read_path(path: str, classes: Sequence[str] | None) -> list[tuple[str, str | None]]:
    if os.path.isdir(path):
        return read_folder(path, classes)
    if not os.path.exists(path):
        raise ShiftkitError(f"there is no folder or file {path}. Check the path.")
    return [(path, None)] if is_image_name(path) else read_list(path)


def _read_item(
    item: object, classes: Sequence[str] | None
) -> Sequence[tuple[PathOrImage, str | None]]:
    if isinstance(item, str | os.PathLike):
        return _read_path(os.fspath(item), classes)

    from PIL.Image import Image

    if isinstance(item, Image):
        return [(item, None)]
    raise ShiftkitError(f"images must be paths or PIL images, not {type(item).__name__}.")
