"""A run's images in memory, parted into what training may read and what only scoring may."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePath

import torch

from shiftkit.data.batch import Labels
from shiftkit.data.classes import class_key, class_numbers
from shiftkit.data.extras import CAPTION, read_extras
from shiftkit.data.listing import NO_LABEL, Listing
from shiftkit.data.pool import Pool
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.data.sampling import draw_shots, hold_out
from shiftkit.data.store import build_store, on_device_if_it_fits
from shiftkit.data.survey import Survey
from shiftkit.errors import ShiftkitError
from shiftkit.progress import Progress
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.scenario import SET_IS_LABELLED
from shiftkit.recipe.schema import Recipe

# Each group has a store of its own, so test images cannot even shift a training row's index.
STORES = (("source", "target", "labelled_target"), ("validation",), ("test",))


@dataclass(frozen=True)
class Domain:
    """A pool without labels, and beside it the labels that its listing gave."""

    name: str
    pool: Pool
    listing: Listing
    digests: Sequence[bytes]

    def labelled(self, classes: Sequence[str]) -> Pool:
        """The rows that are of `classes`, with their labels."""
        numbers = torch.tensor(self.listing.label_numbers(classes)).to(self.pool.rows.index)
        rows = self.pool.rows.replace(labels=Labels.certain(numbers))
        return replace(self.pool, rows=rows[numbers != NO_LABEL])

    def subset(self, positions: Sequence[int]) -> Domain:
        chosen = torch.tensor(positions, dtype=torch.long).to(self.pool.rows.index)
        digests = [self.digests[position] for position in positions]
        return Domain(self.name, self.pool.subset(chosen), self.listing.subset(positions), digests)

    def without(self, taken: set[bytes]) -> Domain:
        """The rows whose pixels have none of these digests."""
        return self.subset([at for at, digest in enumerate(self.digests) if digest not in taken])


@dataclass(frozen=True)
class RunData:
    classes: tuple[str, ...]
    # By key under `[data]`, then by domain number.
    domains: dict[str, dict[int, Domain]]
    unreadable: dict[str, str]
    survey: Survey
    # With sources in turn: as `Earlier.tasks`, those of an earlier run included.
    tasks: list[dict[str, int]]

    def classes_of(self, sources: Sequence[int]) -> tuple[str, ...]:
        labels = {
            label for each in sources for label in self.domains["source"][each].listing.labels
        }
        keys = class_numbers(filter(None, labels))
        return tuple(name for name in self.classes if class_key(name) in keys)

    def known_by(self, sources: Sequence[int]) -> tuple[str, ...]:
        """The classes of a model that has come as far as these sources."""
        if self.tasks:
            return self.classes[: self.tasks[sources[0]]["classes"]]
        return self.classes_of(sources) if self.domains["source"] else self.classes

    def digests(self, key: str, numbers: Sequence[int]) -> list[str]:
        """For each of those domains under `key`, a hash of its pixels, labels and extras."""
        hashes = []
        for domain in (self.domains[key][n] for n in numbers if n in self.domains[key]):
            running = hashlib.sha256(b"".join(domain.digests))
            running.update(ascii(list(domain.listing.labels)).encode())
            for values in domain.pool.extras.values():
                for place in (domain.pool.rows.index - domain.pool.first).tolist():
                    running.update(values[place].numpy().tobytes())
            hashes.append(running.hexdigest()[:32])
        return hashes

    def validates_on_scored(self) -> bool:
        """Whether validation images and a target or test set are mostly the same, by their pixels.

        A few copies are common in honest data, and choose nothing.
        """

        def pixels(*keys: str) -> list[set[bytes]]:
            return [set(each.digests) for key in keys for each in self.domains[key].values()]

        pairs = product(pixels("validation"), pixels("target", "test"))
        return any(2 * len(a & b) > min(len(a), len(b)) for a, b in pairs)

    def visible(self, key: str, numbers: Sequence[int], classes: Sequence[str]) -> Pool:
        """Some domains pooled, as training sees them. This is where a target's labels stop."""
        domains = [self.domains[key][number] for number in numbers]
        hidden = key == "target" or not classes
        return Pool.join([each.pool if hidden else each.labelled(classes) for each in domains])


def load_data(
    plan: Plan,
    survey: Survey,
    preprocessing: Preprocessing,
    device: torch.device,
    progress: Progress,
) -> RunData:
    domains: dict[str, dict[int, Domain]] = {key: {} for key in survey.listings}
    unreadable: dict[str, str] = {}
    # Domains and rows are numbered on from an earlier run's, as if it had never stopped.
    recipe, tasks = plan.recipe, list(plan.earlier.tasks if plan.earlier else ())
    first_row, first_target = sum(task["images"] for task in tasks), plan.members()[-1][-1] + 1
    first = {"source": len(tasks), "validation": len(tasks), "test": 0}
    trained = {key for episode in plan.episodes() for key in episode.sets}
    total = sum(len(each) for listings in survey.listings.values() for each in listings)
    with progress.task("reading images", total) as advance:
        for keys in STORES:
            entries = [(key, *each) for key in keys for each in enumerate(survey.listings[key])]
            store = build_store([listing for _, _, listing in entries], preprocessing, advance)
            images = on_device_if_it_fits(store.images, device)
            unreadable |= store.unreadable
            shelved = list(zip(entries, store.shelves, strict=True))
            extras = {}
            if recipe.data.has_extras() and "source" in keys:
                read = [(key, each.subset(shelf.positions)) for (key, _, each), shelf in shelved]
                read = [(key, listing) for key, listing in read if key in trained]
                extras = _read_extras(recipe, read, preprocessing, progress)
            for (key, number, listing), shelf in shelved:
                number += first.get(key, first_target)
                pool = Pool.unlabelled(images, shelf.rows, number, device, first_row)
                pool = replace(pool, extras=extras) if key in trained else pool
                name, readable = _short_name(listing.origin), listing.subset(shelf.positions)
                domains[key][number] = Domain(name, pool, readable, shelf.digests)

    if unreadable and not recipe.data.skip_unreadable:
        raise ShiftkitError(
            f"{describe_unreadable(unreadable)}\n"
            "Mend or remove them, or go on without them: --set data.skip_unreadable=true"
        )
    for key, group in domains.items():
        for domain in group.values():
            if not len(domain.pool):
                raise ShiftkitError(f"data.{key}: no image of {domain.listing.origin} can be read.")
    for number, source in domains["source"].items() if survey.ends else ():
        tasks.append({"classes": survey.ends[number], "images": len(source.pool)})
    if survey.classes:
        _set_aside(domains, recipe, survey.classes)
    return RunData(survey.classes, domains, unreadable, survey, tasks)


def _read_extras(
    recipe: Recipe,
    listings: Sequence[tuple[str, Listing]],
    preprocessing: Preprocessing,
    progress: Progress,
) -> dict[str, torch.Tensor]:
    """For the listings that lead the store, each with its key under `[data]`."""
    # A caption usually names the class, so a set whose labels are hidden has none.
    captioned = [SET_IS_LABELLED[key] for key, _ in listings]
    extras = read_extras([each for _, each in listings], recipe.data, preprocessing, captioned)
    if CAPTION in extras and not extras[CAPTION].any():
        progress.say(
            "No image has a caption. To give them some, add a metadata.jsonl with the columns "
            "file_name and text, or sort them into class folders."
        )
    return extras


def _set_aside(
    domains: dict[str, dict[int, Domain]], recipe: Recipe, classes: Sequence[str]
) -> None:
    """Moves validation images out of the sources, and labelled targets out of what is scored."""
    data = recipe.data
    if data.holdout and not domains["validation"]:
        for number, source in domains["source"].items():
            kept, held = hold_out(source.listing.labels, data.holdout, recipe.seed)
            domains["source"][number] = source.subset(kept)
            domains["validation"][number] = source.subset(held)
    for number, target in domains["target"].items() if data.has_target_labels() else ():
        labelled = domains["labelled_target"].get(number, target)
        if data.shots:
            labels = labelled.listing.label_numbers(classes)
            labelled = labelled.subset(draw_shots(labels, data.shots, recipe.seed))
        domains["labelled_target"][number] = labelled

    # Scoring an image that was trained on with its label would flatter the result.
    taken = {digest for each in domains["labelled_target"].values() for digest in each.digests}
    for key in ("target", "test") if taken else ():
        for number, domain in domains[key].items():
            domains[key][number] = domain.without(taken)
            if not len(domains[key][number].pool):
                raise ShiftkitError(
                    f"data.{key}: every image of {domain.listing.origin} is also trained on with "
                    "its label. Give others too, or label fewer."
                )


def describe_unreadable(reasons: dict[str, str]) -> str:
    lines = (f"  {path}: {reason}" for path, reason in reasons.items())
    return "\n".join([f"{len(reasons)} of the images cannot be read:", *lines])


def _short_name(origin: str) -> str:
    """The last two steps of a path, since the last alone is often just "train"."""
    return "/".join(PurePath(origin).parts[-2:]).lstrip("/")
