"""`metadata.jsonl` and `metadata.csv`, as Hugging Face's image folders have them."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from shiftkit.data.folders import SPLIT_NAME, Folders, is_image_name, walk
from shiftkit.data.lists import resolve
from shiftkit.errors import ShiftkitError

FILE_NAMES = ("metadata.jsonl", "metadata.csv")
IMAGE_COLUMNS = ("file_name", "image", "path", "filename", "file")


class Record(NamedTuple):
    """One image's line."""

    cells: Mapping[str, str] = {}  # those that are filled, by heading
    folder: str = ""  # where its paths start

    def first_of(self, columns: Iterable[str]) -> str | None:
        return next((self.cells[name] for name in columns if name in self.cells), None)

    def file(self, column: str) -> str:
        return resolve(self.cells[column], self.folder)


def read_metadata(path: str) -> list[tuple[str, Record]]:
    """Each image that a table, or the tables under a folder, name. Empty if there is no table."""
    if os.path.isdir(path):
        return [entry for table in _tables_under(path) for entry in _read_table(table, True)]
    if os.path.isfile(path) and path.lower().endswith((".jsonl", ".csv", ".tsv")):
        return list(_read_table(path, required=path.lower().endswith(".jsonl")))
    return []


def heading(name: str) -> str:
    """Hugging Face's `depth_file_name` is the column `depth`."""
    return name.strip().lower().removesuffix("_file_name")


def _tables_under(root: str) -> list[str]:
    found = list(walk(root, lambda name: name.lower() in FILE_NAMES))
    splits = {each[0] for _, each in found if each and SPLIT_NAME.search(each[0])}
    if len(splits) > 1:
        raise ShiftkitError(f"{root} holds the splits {', '.join(sorted(splits))}. Name one.")
    if len({folders for _, folders in found}) < len(found):
        raise ShiftkitError(f"{root} has both {' and '.join(FILE_NAMES)}. Name the one to read.")
    if found:
        _refuse_undescribed(root, {folders for _, folders in found})
    return [table for table, _ in found]


def _refuse_undescribed(root: str, described: set[Folders]) -> None:
    """A table in one subfolder must not hide the images of the others."""
    for image, folders in () if () in described else walk(root, is_image_name):
        if not any(folders[:depth] in described for depth in range(1, len(folders) + 1)):
            raise ShiftkitError(
                f"{os.path.join(root, *min(described))} has metadata, and none covers {image}. "
                "Give its folder some too, or name only a folder that has it."
            )


def _read_table(path: str, required: bool) -> Iterator[tuple[str, Record]]:
    """Unless it is `required` to be a table, a file with no column of images yields nothing."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        rows = list((_json_rows if path.lower().endswith(".jsonl") else _csv_rows)(text, path))
    except UnicodeDecodeError, csv.Error:
        raise ShiftkitError(f"{path} is not a table in UTF-8. Save it as UTF-8.") from None
    if not rows and required:
        raise ShiftkitError(f"{path} names no images. Give it a `file_name` column, and rows.")
    root = os.path.dirname(path)
    for line, row in rows:
        cells = {heading(name): text for name, value in row.items() if (text := _as_text(value))}
        if image := (record := Record(cells, root)).first_of(IMAGE_COLUMNS):
            yield resolve(image, root), record
        elif cells:
            raise ShiftkitError(f"{path}, line {line}: it has no `file_name`. Mend or remove it.")


def _json_rows(text: str, path: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    for line, written in enumerate(text.split("\n"), start=1):
        try:
            row = json.loads(written.strip() or "{}")
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise ShiftkitError(
                f'{path}, line {line}: it should be like {{"file_name": "a.png", "text": "a cat"}}.'
            )
        if row:
            yield line, row


def _csv_rows(text: str, path: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        header = next(filter(any, reader), [])
        if not set(map(heading, header)).isdisjoint(IMAGE_COLUMNS):
            for row in reader:
                if any(row[len(header) :]):
                    raise ShiftkitError(
                        f"{path}, line {reader.line_num}: it has more cells than the header. "
                        "Quote any cell that holds the separator."
                    )
                yield reader.line_num, dict(zip(header, row, strict=False))
            return


def _as_text(value: object) -> str:
    if isinstance(value, list):  # several captions of one image
        return _as_text(value[0]) if value else ""
    return "" if value is None else str(value).strip()
