"""Listing all of a recipe's data, and settling its classes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shiftkit.data.classes import class_key, class_numbers, distinct_classes, ordered_classes
from shiftkit.data.listing import NO_LABEL, Listing, list_images, list_split
from shiftkit.errors import ShiftkitError, some_of
from shiftkit.recipe.schema import Data, Recipe

# The domains from whose folders a published list takes these sets.
SPLIT_OF = {"labelled_target": "target", "validation": "source"}


@dataclass(frozen=True)
class Survey:
    classes: tuple[str, ...]
    # By their keys under `[data]`.
    listings: dict[str, list[Listing]]


def survey(recipe: Recipe) -> Survey:
    with _at("data.source"):
        _refuse_nested(recipe)
        sources = _listings(recipe.data, "source", None)
        classes = _source_classes(recipe, sources) if recipe.model.head else ()
    listings = {"source": sources}
    for key in ("target", "labelled_target", "validation", "test"):
        with _at(f"data.{key}"):
            listings[key] = _listings(recipe.data, key, classes)
            for listing in listings[key]:
                if key == "test":
                    listing.require_scorable(classes)
                elif key != "target":
                    _require_known_labels(listing, classes)
    if recipe.data.shots and not listings["labelled_target"]:
        for listing in listings["target"]:
            if listing.why_unscorable(classes):
                raise ShiftkitError(
                    f"data.shots: {listing.origin} has no labels to draw them from. "
                    "Label a few images of each class, and give them as data.labelled_target."
                )
    if listings["validation"] and _files(listings["validation"]) & _files(listings["target"]):
        raise ShiftkitError(
            "data.validation: it has images of a target, whose labels must not select a model. "
            "Give source images."
        )
    return Survey(classes, listings)


def _listings(data: Data, key: str, classes: Sequence[str] | None) -> list[Listing]:
    given, template = getattr(data, key), getattr(data.splits, key, None)
    if template is None or (given and key in SPLIT_OF):
        return [list_images(domain, classes) for domain in given]
    folders = getattr(data, SPLIT_OF.get(key, key))
    if not all(isinstance(each, str) and os.path.isdir(each) for each in folders):
        raise ShiftkitError(
            "data.splits chooses images from a domain's folder. Give one, or set data.splits=false."
        )
    return [list_split(folder, template) for folder in folders]


def _refuse_nested(recipe: Recipe) -> None:
    data = recipe.data
    for source in (Path(each).resolve() for each in data.source if isinstance(each, str)):
        for other in (Path(each) for each in data.target + data.test if isinstance(each, str)):
            if other.is_dir() and source in other.resolve().parents:
                raise ShiftkitError(
                    f"{source} contains {other}, which would be trained on with labels. "
                    "Name the folder that holds only the source's classes."
                )


def _files(listings: list[Listing]) -> set[tuple[int, int]]:
    """The same for one file under any of its names."""
    paths = (each for listing in listings for each in listing.images if isinstance(each, str))
    return {(found.st_dev, found.st_ino) for found in map(os.stat, filter(os.path.exists, paths))}


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ShiftkitError as error:
        raise ShiftkitError(f"{place}: {error}") from None


def _source_classes(recipe: Recipe, sources: list[Listing]) -> tuple[str, ...]:
    for listing in sources:
        if bare := [
            n for n, label in zip(listing.names(), listing.labels, strict=True) if not label
        ]:
            raise ShiftkitError(
                f"{len(bare)} images in {listing.origin} have no class ({some_of(bare, 2)}). "
                "Put each in a folder named after its class, or give each a label in the list."
            )
    by_source = [distinct_classes(listing.labels, listing.origin) for listing in sources]
    classes = ordered_classes(by_source)
    for names in by_source if recipe.model.per_source else [set(classes)]:
        if len(names) < 2:
            raise ShiftkitError(
                f"a classifier needs two classes, and there is only '{min(names)}'. "
                "Name the folder that holds the class folders."
            )
    keys = [class_numbers(names).keys() for names in by_source]
    for listing, own in zip(sources, keys, strict=True):
        others = [other for other in keys if other is not own]
        if recipe.model.per_source and others and all(map(own.isdisjoint, others)):
            raise ShiftkitError(
                f"{listing.origin} shares no class with the other sources. Name their classes "
                "alike, or pool them with --set model.per_source=false."
            )
    reject_label = recipe.model.reject_label()
    if reject_label and class_key(reject_label) in class_numbers(classes):
        raise ShiftkitError(
            f"'{reject_label}' is both a class and the predictor's name for what it rejects. "
            "Rename one of them."
        )
    return classes


def _require_known_labels(listing: Listing, classes: Sequence[str]) -> None:
    numbers = listing.label_numbers(classes)
    if strange := [name for name, n in zip(listing.names(), numbers, strict=True) if n == NO_LABEL]:
        raise ShiftkitError(
            f"{len(strange)} of its images are of no source class ({some_of(strange, 2)}). "
            "Label or remove them."
        )
