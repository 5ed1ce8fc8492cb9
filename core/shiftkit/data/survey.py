"""Listing all of a recipe's data, and settling its classes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shiftkit.data.classes import class_key, class_numbers, distinct_classes, ordered_classes
from shiftkit.data.listing import NO_LABEL, Listing, list_images
from shiftkit.errors import ShiftkitError, some_of
from shiftkit.recipe.schema import Recipe


@dataclass(frozen=True)
class Survey:
    classes: tuple[str, ...]
    # By their keys under `[data]`.
    listings: dict[str, list[Listing]]


def survey(recipe: Recipe) -> Survey:
    with _at("data.source"):
        sources = [list_images(domain) for domain in recipe.data.source]
        classes = _source_classes(recipe, sources) if recipe.model.head else ()
    listings = {"source": sources}
    for key in ("target", "labelled_target", "validation", "test"):
        with _at(f"data.{key}"):
            listings[key] = [list_images(domain, classes) for domain in getattr(recipe.data, key)]
            for listing in listings[key]:
                if key == "test":
                    listing.require_scorable(classes)
                elif key != "target":
                    _require_known_labels(listing, classes)
    return Survey(classes, listings)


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
