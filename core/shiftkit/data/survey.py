"""Listing all of a recipe's data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from shiftkit.data.listing import NO_LABEL, Listing, list_images, list_split
from shiftkit.data.source_classes import settle_classes
from shiftkit.data.tasks import cut_by_task
from shiftkit.errors import ShiftkitError, refuse, some_of
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.scenario import SCENARIOS
from shiftkit.recipe.schema import Data, Recipe

# The domains from whose folders a published list takes these sets.
SPLIT_OF = {"labelled_target": "target", "validation": "source", "test": "source"}


@dataclass(frozen=True)
class Survey:
    classes: tuple[str, ...]
    # By their keys under `[data]`.
    listings: dict[str, list[Listing]]
    # With tasks: the one whose classes each test set has.
    tested: Sequence[int] = ()
    # With sources in turn: how many classes are known after each, an earlier run's included.
    ends: Sequence[int] = ()
    # How many test images belong to no task.
    left_out: int = 0


def survey(plan: Plan) -> Survey:
    recipe, scenario = plan.recipe, SCENARIOS[plan.recipe.scenario]
    with _at("data.source"):
        _refuse_nested(recipe)
        sources = _listings(recipe.data, "source", None)
        classes, ends = settle_classes(plan, sources) if recipe.model.head else ((), [])
    listings = {"source": [] if scenario.sources == "unseen" else sources}
    for key in ("target", "labelled_target", "validation", "test"):
        with _at(f"data.{key}"):
            listings[key] = _listings(recipe.data, key, classes)
            for listing in listings[key]:
                if key == "test":
                    listing.require_scorable(classes)
                elif key != "target":
                    _require_known_labels(listing, classes)
    _check_hidden_labels(recipe, listings, classes)
    whole = Survey(classes, listings, ends=ends)
    return _in_tasks(plan, whole) if scenario.tasks and classes else whole


def _in_tasks(plan: Plan, whole: Survey) -> Survey:
    """Cuts the test sets by task, and under `data.tasks` the source too."""
    listings, new = dict(whole.listings), plan.members()[0]
    for key in ("source", "validation") if plan.recipe.data.tasks else ():
        for listing in listings[key]:
            pieces = cut_by_task(listing, whole.classes, whole.ends)
            if tuple(pieces) != new:
                refuse(
                    f"data.{key}",
                    "data.tasks needs it to have classes of every new task, and of no earlier one.",
                )
            listings[key] = list(pieces.values())
    cut = [cut_by_task(listing, whole.classes, whole.ends) for listing in listings["test"]]
    listings["test"] = [piece for pieces in cut for piece in pieces.values()]
    left_out = sum(map(len, whole.listings["test"])) - sum(map(len, listings["test"]))
    tested = [task for pieces in cut for task in pieces]
    return replace(whole, listings=listings, tested=tested, left_out=left_out)


def _check_hidden_labels(
    recipe: Recipe, listings: dict[str, list[Listing]], classes: Sequence[str]
) -> None:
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


def _listings(data: Data, key: str, classes: Sequence[str] | None) -> list[Listing]:
    given, template = getattr(data, key), getattr(data.splits, key, None)
    if template is None or (given and key in SPLIT_OF):
        return [list_images(domain, classes, data.has_extras()) for domain in given]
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


def _require_known_labels(listing: Listing, classes: Sequence[str]) -> None:
    numbers = listing.label_numbers(classes)
    if strange := [name for name, n in zip(listing.names(), numbers, strict=True) if n == NO_LABEL]:
        raise ShiftkitError(
            f"{len(strange)} of its images are of no source class ({some_of(strange, 2)}). "
            "Label or remove them."
        )
