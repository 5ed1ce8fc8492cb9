"""Paths as people type them."""

import os
from unicodedata import normalize


def as_on_disk(path: str) -> str:
    """`path`, with each name in the Unicode form that the disk has it in.

    Files from a Mac spell Korean and accented letters in pieces, and keyboards do not.
    """
    if path.isascii() or os.path.exists(path):
        return path
    parent, name = os.path.split(path)
    parent = as_on_disk(parent) if parent != path else parent
    forms = (os.path.join(parent, normalize(form, name)) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, forms), os.path.join(parent, name))
