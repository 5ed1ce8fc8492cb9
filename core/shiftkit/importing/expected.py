"""Checking a model against the answers that the user's own pipeline gave."""

import csv
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Self

import torch

from shiftkit.data.classes import class_key, class_numbers
from shiftkit.data.folders import is_image_name
from shiftkit.data.images import read_images
from shiftkit.data.lists import plain_headings, read_list
from shiftkit.errors import ShiftkitError, refuse, some_of
from shiftkit.runs.stored import Run

CONFIDENCE_HEADINGS = ("confidence", "probability", "prob", "conf", "score")
# Room for another JPEG decoder, half precision, and figures rounded to two places.
MOST_FOR_ONE, MOST_ON_AVERAGE = 0.05, 0.01
PHOTOS_AT_ONCE = 8


@dataclass(frozen=True)
class Expected:
    file: str
    paths: list[str]
    labels: list[str]
    confidences: list[float] | None

    @classmethod
    def read(cls, file: str | os.PathLike[str], images: object = None) -> Self:
        """Relative paths start at the file, or else here, or else in the folder of `images`."""
        file = os.path.expanduser(file)
        if not os.path.isfile(file):
            refuse("--expect", f"there is no file {file}. Check the path.")
        roots = [os.path.dirname(file), ""]
        roots += [os.fspath(images)] if isinstance(images, str | os.PathLike) else []
        rows = max(
            (read_list(file, root) for root in roots),
            key=lambda rows: sum(os.path.isfile(path) for path, _ in rows),
        )
        known = [(path, label) for path, label in rows if label]
        if not known:
            refuse("--expect", f"{file} has no predictions. Give it the columns path and label.")
        if absent := [path for path, _ in known if not os.path.isfile(path)]:
            refuse("--expect", f"{file} names images that are not there: {some_of(absent, 3)}.")
        confidences = _confidences(file, [bool(label) for _, label in rows])
        return cls(file, [path for path, _ in known], [label for _, label in known], confidences)

    def disagreement(self, model: Run) -> str | None:
        """How the model's answers differ from these by more than rounding, if they do."""
        classes, probabilities = model.answers, self._probabilities(model)
        theirs = torch.tensor(self._numbers(classes))
        top, ours = probabilities.max(1)
        of_theirs = probabilities[torch.arange(len(theirs)), theirs]
        if (flipped := top - of_theirs > MOST_FOR_ONE).any():
            first = int(flipped.nonzero()[0])
            pairs = Counter(zip(ours.tolist(), theirs.tolist(), strict=True))
            is_renaming = len(pairs) == len(ours.unique()) == len(theirs.unique()) > 1
            return (
                f"{int(flipped.sum())} of {len(theirs)} images get another label, such as "
                f"{self.paths[first]} ('{classes[ours[first]]}', not '{classes[theirs[first]]}'). "
                + (
                    "Each class has become one other, so check the order of --classes."
                    if is_renaming
                    else "Check the preprocessing, and the order of --classes."
                )
            )
        if self.confidences:
            gaps = (of_theirs - torch.tensor(self.confidences)).abs()
            if gaps.max() > MOST_FOR_ONE or gaps.mean() > MOST_ON_AVERAGE:
                return (
                    f"the labels agree, but confidence is off by {gaps.mean():.3f} on average, and "
                    f"by {gaps.max():.3f} for {self.paths[gaps.argmax()]}. Check the preprocessing."
                )
        return None

    def agreement(self) -> str:
        what = "labels and confidences" if self.confidences else "labels"
        return f"It gives the {what} of {self.file} for all {len(self.paths)} images."

    def _probabilities(self, model: Run) -> torch.Tensor:
        """From photos decoded whole, as the user's pipeline decodes them."""
        blocks = (
            [image for path in paths for image, _ in read_images(path)]
            for paths in batched(self.paths, PHOTOS_AT_ONCE, strict=False)
        )
        return torch.cat([model.predict(each, progress=False).probabilities for each in blocks])

    def _numbers(self, classes: Sequence[str]) -> list[int]:
        """The labels are names, or else all of them are the numbers of outputs."""
        keys = [class_key(label) for label in self.labels]
        for numbers in (class_numbers(classes), {str(n): n for n in range(len(classes))}):
            if numbers.keys() >= set(keys):
                return [numbers[key] for key in keys]
        unknown = {each for each in self.labels if class_key(each) not in class_numbers(classes)}
        raise ShiftkitError(
            f"--expect: {self.file} has labels that are not the model's classes: "
            f"{some_of(sorted(unknown))}. Spell them as --classes does."
        )


def _confidences(file: str, labelled: Sequence[bool]) -> list[float] | None:
    """The column of them, if there is one, for each distinct image that is `labelled`."""
    lines = Path(file).read_text(encoding="utf-8-sig").strip().splitlines()
    delimiter = max(",;\t", key=lines[0].count)
    header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    headings = plain_headings(header)
    column = next((headings.index(each) for each in CONFIDENCE_HEADINGS if each in headings), None)
    if column is None:
        return None
    by_image = {name: row for row in rows if (name := next(filter(is_image_name, row), None))}
    try:
        pairs = zip(by_image.values(), labelled, strict=True)
        cells = [row[column].strip() for row, has_label in pairs if has_label]
        values = [float(cell.rstrip("%").replace(",", ".")) for cell in cells]
    except IndexError, ValueError:
        values = [-1.0]
    if not all(0 <= value <= 100 for value in values):
        refuse("--expect", f"give each image of {file} one {header[column]}, from 0 to 1.")
    return [value / 100 for value in values] if max(values) > 1.001 else values
