"""A run's images in memory, parted into what training may read and what only scoring may."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import torch

from shiftkit.data.batch import Labels
from shiftkit.data.classes import class_key, class_numbers
from shiftkit.data.listing import NO_LABEL, Listing
from shiftkit.data.pool import Pool
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.data.store import build_store, on_device_if_it_fits
from shiftkit.data.survey import Survey
from shiftkit.errors import ShiftkitError
from shiftkit.progress import Progress
from shiftkit.recipe.schema import Recipe
from shiftkit.seeds import generator

# Each group has a store of its own, so test images cannot even shift a training row's index.
STORES = (("source", "target", "labelled_target"), ("validation",), ("test",))


@dataclass(frozen=True)
class Domain:
    """A pool without labels, and beside it the labels that its listing gave."""

    name: str
    pool: Pool
    listing: Listing

    def labelled(self, classes: Sequence[str]) -> Pool:
        """The rows that are of `classes`, with their labels."""
        numbers = torch.tensor(self.listing.label_numbers(classes)).to(self.pool.rows.index)
        rows = self.pool.rows.replace(labels=Labels.certain(numbers))
        return Pool(rows[numbers != NO_LABEL], self.pool.store)

    def subset(self, positions: Sequence[int]) -> "Domain":
        chosen = torch.tensor(positions, dtype=torch.long).to(self.pool.rows.index)
        return Domain(self.name, self.pool.subset(chosen), self.listing.subset(positions))


@dataclass(frozen=True)
class RunData:
    classes: tuple[str, ...]
    # By key under `[data]`, then by domain number.
    domains: dict[str, dict[int, Domain]]
    unreadable: dict[str, str]

    def classes_of(self, sources: Sequence[int]) -> tuple[str, ...]:
        labels = {
            label for each in sources for label in self.domains["source"][each].listing.labels
        }
        keys = class_numbers(filter(None, labels))
        return tuple(name for name in self.classes if class_key(name) in keys)

    def visible(self, key: str, numbers: Sequence[int], classes: Sequence[str]) -> Pool:
        """Some domains pooled, as training sees them. This is where a target's labels stop."""
        domains = [self.domains[key][number] for number in numbers]
        hidden = key == "target" or not classes
        return Pool.join([each.pool if hidden else each.labelled(classes) for each in domains])


def load_data(
    recipe: Recipe,
    survey: Survey,
    preprocessing: Preprocessing,
    device: torch.device,
    progress: Progress,
) -> RunData:
    domains: dict[str, dict[int, Domain]] = {key: {} for key in survey.listings}
    unreadable: dict[str, str] = {}
    first_target = len(survey.listings["source"])
    total = sum(len(each) for listings in survey.listings.values() for each in listings)
    with progress.task("reading images", total) as advance:
        for keys in STORES:
            entries = [(key, *each) for key in keys for each in enumerate(survey.listings[key])]
            store = build_store([listing for _, _, listing in entries], preprocessing, advance)
            images = on_device_if_it_fits(store.images, device)
            unreadable |= store.unreadable
            for (key, number, listing), shelf in zip(entries, store.shelves, strict=True):
                number += first_target if key.endswith("target") else 0
                pool = Pool.unlabelled(images, shelf.rows, number, device)
                name = _short_name(listing.origin)
                domains[key][number] = Domain(name, pool, listing.subset(shelf.positions))

    if unreadable and not recipe.data.skip_unreadable:
        raise ShiftkitError(
            f"{describe_unreadable(unreadable)}\n"
            "Mend or remove them, or go on without them: --set data.skip_unreadable=true"
        )
    for key, group in domains.items():
        for domain in group.values():
            if not len(domain.pool):
                raise ShiftkitError(f"data.{key}: no image of {domain.listing.origin} can be read.")
    if recipe.data.holdout and not recipe.data.validation and survey.classes:
        for number, source in domains["source"].items():
            kept, held = _hold_out(source.listing, recipe.data.holdout, recipe.seed)
            domains["source"][number] = source.subset(kept)
            domains["validation"][number] = source.subset(held)
    return RunData(survey.classes, domains, unreadable)


def describe_unreadable(reasons: dict[str, str]) -> str:
    lines = (f"  {path}: {reason}" for path, reason in reasons.items())
    return "\n".join([f"{len(reasons)} of the images cannot be read:", *lines])


def _hold_out(listing: Listing, share: float, seed: int) -> tuple[list[int], list[int]]:
    """A random share of the positions, which leaves every class at least one image."""
    order = torch.randperm(len(listing), generator=generator(seed, "holdout")).tolist()
    spared = set({listing.labels[position]: position for position in order}.values())
    held = [position for position in order if position not in spared][: round(share * len(order))]
    return sorted(set(order) - set(held)), sorted(held)


def _short_name(origin: str) -> str:
    """The last two steps of a path, since the last alone is often just "train"."""
    return "/".join(PurePath(origin).parts[-2:]).lstrip("/")
