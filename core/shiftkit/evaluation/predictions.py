"""Labelling any number of images a block at a time, and writing the answers as CSV."""

import csv
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, overload

import torch
from torch import Tensor

from shiftkit.data.images import Pixels, decode_into
from shiftkit.data.listing import Listing
from shiftkit.data.lists import FORMULA, LABEL_HEADINGS, as_cell
from shiftkit.data.pool import Pool
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.data.store import allocate, as_images
from shiftkit.engine.device import tuned_and_repeatable
from shiftkit.errors import ShiftkitError
from shiftkit.evaluation.classifier import Classifier
from shiftkit.progress import Progress
from shiftkit.runs.folder import replacing

BLOCK = 256


class Prediction(NamedTuple):
    """An unreadable image has no label and no confidence."""

    path: str
    label: str | None
    confidence: float | None


@dataclass(frozen=True, eq=False)
class Predictions(Sequence[Prediction]):
    """One `Prediction` for each image, in the order of the list, or by path."""

    paths: list[str]
    classes: tuple[str, ...]
    probabilities: Tensor  # [N, classes]; NaN for an unreadable image
    unreadable: dict[str, str]  # the reason, by path

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, position: int) -> Prediction: ...
    @overload
    def __getitem__(self, position: slice) -> list[Prediction]: ...
    def __getitem__(self, position: int | slice) -> Prediction | list[Prediction]:
        return self._rows[position]

    @cached_property
    def _rows(self) -> list[Prediction]:
        confidence, numbers = self.probabilities.max(1)
        columns = (self.paths, numbers.tolist(), confidence.tolist())
        return list(map(self._prediction, *columns, strict=True))

    def _prediction(self, path: str, number: int, confidence: float) -> Prediction:
        if path in self.unreadable:
            return Prediction(path, None, None)
        return Prediction(path, self.classes[number], confidence)

    def write_csv(self, out: Path, keep_earlier: bool = False, probabilities: bool = False) -> None:
        """With `keep_earlier`, a different file at `out` lives on as NAME.bak."""
        earlier = out.read_bytes() if keep_earlier and out.is_file() else b""
        # A list's relative paths start at the list, so they hold only if it is written here.
        here = out.resolve().parent == Path.cwd()
        with (
            replacing(out) as draft,
            draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(_header(self.classes if probabilities else ()))
            every = self.probabilities if probabilities else self.probabilities[:, :0]
            for (path, label, confidence), row in zip(self, every.numpy(), strict=True):
                path = path if here else os.path.abspath(path)
                writer.writerow(
                    (
                        f"./{path}" if FORMULA.match(path) else path,
                        as_cell(label or ""),
                        "" if confidence is None else f"{confidence:.4f}",
                        *("" if confidence is None else f"{each:.6f}" for each in row),
                    )
                )
        if earlier and earlier != out.read_bytes():  # someone may have corrected its labels
            out.with_name(f"{out.name}.bak").write_bytes(earlier)


def _header(classes: Sequence[str]) -> list[str]:
    """A class's column has its name, unless that could be taken for one of the first three."""
    taken = {*Prediction._fields, *LABEL_HEADINGS}
    own = (f"p({name})" if name.lower() in taken else as_cell(name) for name in classes)
    return [*Prediction._fields, *own]


def check_replaceable(
    out: Path, listing: Listing, overwrite: bool, classes: Sequence[str] = ()
) -> None:
    """Earlier predictions may be replaced. Anything else could be someone's labels."""
    if out.is_dir():
        raise ShiftkitError(f"--out {out} is a folder. Name a file, as in {out / 'labels.csv'}.")
    if overwrite or not out.is_file():
        return
    with out.open(encoding="utf-8", errors="replace") as file:
        header = next(csv.reader([file.readline(100_000).strip()]))
    is_input = os.path.exists(listing.origin) and out.samefile(listing.origin)
    if is_input or (out.stat().st_size and header not in (_header(()), _header(classes))):
        what = "the list of images" if is_input else "not a file of predictions"
        raise ShiftkitError(
            f"{out} exists and is {what}. Choose another --out, or add --overwrite."
        )


def _decoded(
    listing: Listing, preprocessing: Preprocessing
) -> Iterator[tuple[int, Pixels, dict[int, str]]]:
    """Each block's first position, its pixels, and the faults in it."""
    for start in range(0, len(listing), BLOCK):
        images = listing.images[start : start + BLOCK]
        pixels = allocate(len(images), preprocessing)
        yield start, pixels, decode_into(pixels, images, preprocessing)


def one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the last is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def classify(classifier: Classifier, listing: Listing, progress: Progress) -> Predictions:
    paths, unreadable = listing.names(), {}
    with (
        tuned_and_repeatable(classifier.device),
        progress.task("predicting", len(paths)) as advance,
    ):
        probabilities = torch.empty(len(listing), len(classifier.answers))
        # On a CPU, the model already keeps every core busy.
        ahead = one_ahead if classifier.device.type != "cpu" else iter
        for start, pixels, faults in ahead(_decoded(listing, classifier.preprocessing)):
            pool = Pool.unlabelled(as_images(pixels), range(len(pixels)), 0, classifier.device)
            probabilities[start : start + BLOCK] = classifier.probabilities(pool)
            for position, reason in faults.items():
                probabilities[start + position] = torch.nan
                unreadable[paths[start + position]] = reason
            advance(len(pixels))
    return Predictions(paths, classifier.answers, probabilities, unreadable)
