"""label.html. It is given images and class names, and nothing of what either model said."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftkit import as_cell, replacing
from shiftkit.parts import data_url, read_images

LONGEST_SIDE = 2048


class Item(NamedTuple):
    path: str  # as the CSV has it
    file: str | None  # where the image is now
    label: str


def write_page(
    file: Path, items: Sequence[Item], classes: Sequence[str], saved_as: str, identity: str
) -> None:
    """The browser keeps unsaved labels under a name that derives from `identity`."""
    rows = [
        {"path": each.path, "label": each.label, "image": _picture(each.file)} for each in items
    ]
    environment = Environment(
        loader=PackageLoader("shiftkit_verify", "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("label.html.jinja").render(
        sample={
            "id": hashlib.sha256(identity.encode()).hexdigest()[:16],
            "savedAs": saved_as,
            "classes": [{"name": name, "cell": as_cell(name)} for name in classes],
            "rows": rows,
        }
    )
    with replacing(file) as draft:
        draft.write_text(page, encoding="utf-8")


def _picture(file: str | None) -> str | None:
    """Encoded anew, since a browser shows no TIFF, and a file's metadata should not travel."""
    if file is None:
        return None
    ((image, _),) = read_images(file)
    return data_url(image, LONGEST_SIDE)
