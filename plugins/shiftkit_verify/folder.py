"""The images as they are now, known by content so that they may be moved or renamed."""

import hashlib
import os
from collections.abc import Sequence

from shiftkit import Images, ShiftkitError
from shiftkit.parts import list_images


def content_of(path: str) -> str | None:
    """A hash of the file, or None if it cannot be opened."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return None


class Folder:
    def __init__(self, images: Images, classes: Sequence[str]) -> None:
        listing = list_images(images, classes)
        paths = [os.path.abspath(each) for each in listing.images if isinstance(each, str)]
        if len(paths) < len(listing):
            raise ShiftkitError("images are labelled by path. Save them, and give their files.")
        hashes = {path: content_of(path) for path in paths}
        self.name = listing.origin
        self.contents = {path: content for path, content in hashes.items() if content}
        self.missing = [path for path, content in hashes.items() if not content]
        self.paths = {content: path for path, content in self.contents.items()}
