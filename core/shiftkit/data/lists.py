"""List files: `path label` on each line, or CSV with commas, semicolons or tabs."""

import csv
import io
import os
import re
from pathlib import Path

from shiftkit.data.folders import IMAGE_SUFFIXES, is_image_name
from shiftkit.errors import ShiftkitError, some_of
from shiftkit.paths import as_on_disk

LABEL_HEADINGS = ("label", "labels", "classname", "class", "category", "target")
ROW_NUMBER_HEADINGS = ("", "id", "index", "idx", "row", "unnamed0")
# Paths and labels may both hold spaces, so a plain line is cut after the image's suffix.
PLAIN_LINE = re.compile(
    rf"""\s*"?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:\s+"?(.*?)"?)?\s*""",
    re.IGNORECASE,
)
FILE_NAME = re.compile(r".+\.[A-Za-z]{3,4}")
FORMULA = re.compile(r"'*[=+\-@\t\r]")

Row = list[str]


def as_cell(text: str) -> str:
    """`text` as a spreadsheet will show it rather than run it. `read_list` undoes this."""
    is_number = re.fullmatch(r"-[0-9]+(\.[0-9]+)?", text)
    return f"'{text}" if FORMULA.match(text) and not is_number else text


def read_list(path: str, root: str | None = None) -> list[tuple[str, str | None]]:
    """Each image's path and label. Relative paths start at `root`, or else at the list's folder."""
    root = os.path.dirname(path) if root is None else root
    try:
        rows = _split(Path(path).read_text(encoding="utf-8-sig"), root)
    except UnicodeDecodeError, csv.Error:
        raise ShiftkitError(
            f"{path} is not a folder, an image or a list in UTF-8. Save it as 'CSV UTF-8'."
        ) from None
    rows_by_line = {
        line: row
        for line, row in enumerate(rows, start=1)
        if any(row) and (_names_image(row) or not row[0].startswith("#"))
    }
    first = next((line for line, row in rows_by_line.items() if _names_image(row)), None)
    if first is None:
        return []
    path_column = next(i for i, cell in enumerate(rows[first - 1]) if is_image_name(cell))
    # Titles and a header come first. A mistyped file name must not pass for one of them.
    header: Row = []
    body = dict(rows_by_line)
    for line, row in rows_by_line.items():
        if line == first or FILE_NAME.fullmatch("".join(row[path_column : path_column + 1])):
            break
        header = body.pop(line)
        if len(header) > 1 and not set(plain_headings(header)).isdisjoint(LABEL_HEADINGS):
            break
    label_column = _label_column(header, list(body.values()), path_column, path)

    labels: dict[str, str | None] = {}
    for line, row in body.items():
        if row == header:
            continue
        cells = dict(enumerate(row))
        name, label = cells.get(path_column, ""), cells.get(label_column) or None
        if not is_image_name(name):
            raise ShiftkitError(
                f"{path}, line {line}: '{name or ' '.join(row)}' does not name an image. "
                "Mend or remove the line."
            )
        if label and label.startswith("'") and FORMULA.match(label):
            label = label[1:]
        label = label and label.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
        if labels.setdefault(resolve(name, root), label) != label:
            raise ShiftkitError(f"{path}, line {line}: {name} has two labels. Keep one line.")
    return list(labels.items())


def _names_image(row: Row) -> bool:
    return any(map(is_image_name, row))


def resolve(name: str, root: str) -> str:
    name = os.path.expanduser(name.replace("\\", "/")).removeprefix("./")
    return as_on_disk(os.path.join(root, name))


def _split(text: str, root: str) -> list[Row]:
    """The rows, split in whichever way finds the most images among the first of them."""

    def rows(text: str, delimiter: str | None) -> list[Row]:
        if delimiter:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            return [[cell.strip() for cell in row] for row in reader]
        matches = ((PLAIN_LINE.fullmatch(line), line) for line in text.split("\n"))
        return [[*match.groups("")] if match else line.split() for match, line in matches]

    def evidence(delimiter: str | None) -> tuple[int, int, int]:
        sample = [row for row in rows(opening, delimiter) if _names_image(row)]
        names = [next(filter(is_image_name, row)) for row in sample]
        on_disk = sum(os.path.isfile(resolve(name, root)) for name in names)
        return on_disk, len(names), sum(len(row) > 1 for row in sample)

    opening = "\n".join(text.split("\n", 100)[:100])
    return rows(text, max((",", ";", "\t", None), key=evidence))


def plain_headings(header: Row) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).lower() for cell in header]


def _label_column(header: Row, body: list[Row], path_column: int, path: str) -> int:
    """The number of the column of labels, or -1 if there is none."""
    headings = plain_headings(header)
    filled = sorted({i for row in body for i, cell in enumerate(row) if cell} - {path_column})
    # A row that leaves a column without a heading is a title, or the row below has a stray comma.
    if len(header) > max([path_column, *filled]):
        columns = {heading: i for i, heading in enumerate(headings) if i != path_column}
        if named := [columns[name] for name in LABEL_HEADINGS if name in columns]:
            return named[0]
        filled = [i for i in filled if i > path_column or headings[i] not in ROW_NUMBER_HEADINGS]
    if len(filled) > 1:
        first = some_of(f"'{body[0][i]}'" for i in filled if i < len(body[0]))
        raise ShiftkitError(
            f"{path}: several columns could hold the label ({first}). Put a header above "
            "them that calls one `label`, and quote any cell that holds the separator."
        )
    return filled[0] if filled else -1
