"""The CSV files of labels, out and back."""

import csv
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from shiftkit import ShiftkitError, as_cell, class_key, did_you_mean, read_list, replacing
from shiftkit_verify.folder import Folder, content_of
from shiftkit_verify.interval import Counts
from shiftkit_verify.study import Study
from shiftkit_verify.verdict import BLANK, NO_CLASS

NONE_OF_THESE = "none of these"


def choices(study: Study) -> dict[int, str]:
    """What an image can be labelled, by number."""
    return dict(enumerate(study.classes)) | (
        {} if study.reject_label else {NO_CLASS: NONE_OF_THESE}
    )


def read_labels(files: Sequence[Path], study: Study, folder: Folder) -> Counts:
    """[disputed], in the sample's order. Rows for any other image are passed over."""
    numbers = _numbers(study)
    labels = np.full(len(study.disputed), BLANK)
    for file in files:
        for row, path, text in _rows(file, study, folder):
            # A spreadsheet that separates by semicolons has the whole line in its first column.
            number = numbers.get(class_key(text), numbers.get(class_key(text.strip(";") or "?")))
            if number is None:
                raise ShiftkitError(
                    f"{file}: '{text}', the label of {path}, is not a class. "
                    f"{did_you_mean(text, study.classes)} For an image of no class, write "
                    f"'{NONE_OF_THESE}'."
                )
            if number != BLANK and labels[row] not in (BLANK, number):
                raise ShiftkitError(
                    f"{file}: {path} is labelled '{text}' here and "
                    f"'{choices(study)[labels[row]]}' elsewhere. Keep one label."
                )
            if number != BLANK:
                labels[row] = number
    if study.disputed and (labels == BLANK).all():
        raise ShiftkitError(
            f"{' and '.join(map(str, files))}: no image of the sample has a label. Fill in the "
            "column `label`, or give the file that label.html saves."
        )
    return labels


def _numbers(study: Study) -> dict[str, int]:
    numbers = {class_key(name): number for number, name in enumerate(study.classes)}
    outsider = numbers[class_key(study.reject_label)] if study.reject_label else NO_CLASS
    return {"?": BLANK, "none": outsider, NONE_OF_THESE: outsider} | numbers


def _rows(file: Path, study: Study, folder: Folder) -> Iterator[tuple[int, str, str]]:
    """The place in the sample, path and label of each labelled line for a disputed image."""
    if not file.is_file():
        raise ShiftkitError(f"there is no file {file}. Check --labels.")
    by_path = {_key(each.path): [row] for row, each in enumerate(study.disputed)}
    by_content = defaultdict(list)
    for row, each in enumerate(study.disputed):
        by_content[each.content].append(row)

    def find(name: str) -> list[int]:
        """A list's relative paths start at the list, but people also start them elsewhere."""
        for start in (file.parent, "", folder.name):
            path = os.path.abspath(os.path.join(start, name))
            if rows := by_path.get(_key(path)):
                return rows
            if content := folder.contents.get(path) or content_of(path):
                return by_content.get(content, [])
        return []

    for name, text in read_list(str(file), root=""):
        if text:
            yield from ((row, name, text) for row in find(name))


def _key(path: str) -> str:
    """Equal for a path as it was written and as it is read back."""
    return unicodedata.normalize("NFC", path.replace("\\", "/"))


def write_labels(file: Path, rows: Sequence[tuple[str, str]]) -> None:
    # Without a byte-order mark, Excel garbles what is not ASCII, and then paths match nothing.
    encoding = "utf-8" if all(cell.isascii() for row in rows for cell in row) else "utf-8-sig"
    with replacing(file) as draft, draft.open("w", encoding=encoding, newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(("path", "label"))
        writer.writerows((path, as_cell(label)) for path, label in rows)
