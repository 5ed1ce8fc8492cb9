"""The wiring that follows when a change gives one of a recipe's parts another `use`.

Each rule yields (KEY, VALUE) as `--set` would take them. docs/mixing.md says them in words.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from shiftkit.discovery.catalog import Catalog
from shiftkit.errors import ShiftkitError
from shiftkit.recipe import wiring
from shiftkit.recipe.files import Tables, assign, is_other_part, merge
from shiftkit.recipe.scenario import SET_IS_LABELLED
from shiftkit.recipe.schema import Recipe, Stage
from shiftkit.recipe.spec import ObjectiveSpec, Spec
from shiftkit.recipe.usage import place_of

SLOTS = ("parts.*", "model.router", "model.prompts.*", "stages.*.losses.*")
Changes = Iterator[tuple[str, Any]]


@dataclass
class Swap:
    """The tables that a slot held before, and the keys that were written with or after the swap."""

    displaced: list[Tables] = field(default_factory=list)
    written: set[str] = field(default_factory=set)


class Swaps:
    """Notes the swaps as changes are laid over a recipe, and then wires the new parts in."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.slots: dict[str, Swap] = {}
        self.supplied: dict[str, Any] = {}

    def merge(self, base: Tables, changes: Mapping[str, Any]) -> Tables:
        before, given = dict(_entries(base)), dict(_entries(changes))
        for place in (key.removesuffix(".use") for key in given if key.endswith(".use")):
            new = given[f"{place}.use"]
            is_slot = any(fnmatchcase(place, slot) for slot in SLOTS)
            if is_slot and is_other_part(before.get(f"{place}.use", new), new):
                earlier = self.slots.get(place, Swap()).displaced
                self.slots[place] = Swap([*earlier, before[place]])
        for swap in self.slots.values():
            swap.written |= given.keys()
        return merge(base, changes)

    def rewired(self, tables: Tables) -> Recipe:
        """The recipe with the wiring that its new parts need. What the user wrote stays."""
        recipe = Recipe.parse(tables, self.catalog)
        names = {place_of(recipe, name): name for name in recipe.specs()}
        for place, swap in self.slots.items():
            old = list(self._specs_of(swap.displaced))
            for rule in (_dismiss, _bring, _fit, _train):
                if names.get(place) not in recipe.specs():
                    break
                changes = dict(rule(recipe, names[place], old))
                for key in (kept := [key for key in changes if key not in swap.written]):
                    value = self.supplied[key] = changes[key]
                    if isinstance(value, Mapping) and "use" in value:
                        newcomer = recipe.specs()[names[place]]
                        value = {**value, "use": self.catalog.named_by(newcomer, value["use"])}
                    tables = assign(tables, key, value)
                recipe = Recipe.parse(tables, self.catalog) if kept else recipe
        return recipe

    def _specs_of(self, tables: list[Tables]) -> Iterator[Spec]:
        for table in (each for each in tables if isinstance(each["use"], str)):
            with suppress(ShiftkitError):  # a part that was displaced need not be installed
                yield self.catalog.part(table["use"]).model_construct(**table)


def _entries(tables: Mapping[str, Any], prefix: str = "") -> Changes:
    for key, value in tables.items():
        yield prefix + key, value
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}.")


def _dismiss(recipe: Recipe, name: str, old: list[Spec]) -> Changes:
    """What served only the old part goes with it."""
    specs, new, model = recipe.specs(), recipe.specs()[name], recipe.model
    misfits = [n for n, each in specs.items() if not isinstance(new, each.reads().get(name, Spec))]
    trained = any(name in stage.train for stage in recipe.stages.values())
    leaving = [each for each in misfits if trained and isinstance(specs[each], ObjectiveSpec)]
    for stage_name, stage in recipe.stages.items():
        if stage.losses and all(f"{stage_name}/{loss}" in leaving for loss in stage.losses):
            return  # nothing would be left to train by, and the checks will say why it is no fit
    if name in model.image_prompts():
        if model.router and not any(each.per_domain() for each in model.specs().values()):
            leaving += ["router", *_readers(recipe, "router")]
        # A part that chose it as its text prompt goes back to its default.
        for reader in (each for each in misfits if each not in leaving):
            chosen = (option for option, value in specs[reader] if value == name)
            yield from ((f"{place_of(recipe, reader)}.{option}", False) for option in chosen)

    streams, parts = _in_use(recipe, leaving)
    unused = recipe.parts.keys() - parts - {name}
    for gone in (*old, *(specs[each] for each in leaving)):
        for orphan in (read for read in gone.reads() if read in unused):
            leaving += [orphan, *_readers(recipe, orphan)]
    for stream in sorted(recipe.streams.keys() & _in_use(recipe, [])[0] - streams):
        yield f"streams.{stream}", False
    for each in leaving:
        yield place_of(recipe, each), False
        yield from _no_longer(recipe, each, "train")
        yield from _no_longer(recipe, each, "fit")


def _bring(recipe: Recipe, name: str, old: list[Spec]) -> Changes:
    """The new part gets the parts that it reads, and the loss that trains it."""
    specs = recipe.specs()
    for other, table in specs[name].brings().items():
        if other not in specs:
            yield f"parts.{other}", table
    loss = specs[name].trained_by(name)
    for stage_name, stage in recipe.stages.items():
        has_it = loss and any(
            each.use == loss["use"] and name in each.reads() for each in stage.losses.values()
        )
        if loss and not has_it and name in stage.train and stage.losses:
            first = next(iter(stage.losses.values())).streams()[0]
            yield f"stages.{stage_name}.losses.{name}-match", {**loss, "on": first}


def _fit(recipe: Recipe, name: str, old: list[Spec]) -> Changes:
    """A labeler is fitted wherever its labels are read, and another part after training."""
    new, stages = recipe.specs()[name], recipe.stages
    if not new.fitted:
        if new.kind in ("pseudo_labeler", "sampler"):
            yield from _no_longer(recipe, name, "fit")
    elif new.kind == "pseudo_labeler":
        for stage_name, stage in stages.items():
            wanted, had = _labels_wanted(recipe, stage, name), stage.fit.get(name)
            if wanted and (not had or wanted["when"] == "epoch" != had.when):
                yield f"stages.{stage_name}.fit.{name}", wanted
    elif not any(name in stage.fit for stage in stages.values()):
        for stage_name in [each for each in stages if name in stages[each].train] or [*stages][-1:]:
            yield f"stages.{stage_name}.fit.{name}", "end"


def _train(recipe: Recipe, name: str, old: list[Spec]) -> Changes:
    """A part with weights, and any that it brought, learns at its stage's highest rate."""
    specs, changed = recipe.specs(), wiring.parts_changed(recipe)
    if not specs[name].learns:
        yield from _no_longer(recipe, name, "train")
    for stage_name, stage in recipe.stages.items():
        losses = [f"{stage_name}/{loss}" for loss in stage.losses]
        taught = {*recipe.model.prompts, *wiring.with_parts_read(recipe, losses)} - changed
        for each in (name, *specs[name].brings()):
            if stage.train and each in taught and specs[each].learns:
                rate = max(stage.train.values())
                yield f"stages.{stage_name}.train.{each.rpartition('/')[2]}", rate


def _labels_wanted(recipe: Recipe, stage: Stage, labeler: str) -> Tables | None:
    """When the stage must fit the labeler, for a loss or for a part that is fitted by it."""
    read = (n for loss in stage.losses.values() if "labels" in loss.needs() for n in loss.streams())
    if any(stream.labels == labeler for stream in wiring.streams_behind(recipe, read).values()):
        return {"when": "epoch"}
    for fit in stage.fit.values():
        streams = [fit.on] if fit.on else SET_IS_LABELLED
        if any(wiring.stream_named(recipe, stream).labels == labeler for stream in streams):
            return fit.model_dump(exclude_none=True)
    return None


def _no_longer(recipe: Recipe, name: str, table: str) -> Changes:
    """Takes a part out of every stage's `train` or `fit`."""
    owner, _, short = name.rpartition("/")
    for stage_name, stage in recipe.stages.items():
        if owner in ("", stage_name) and short in getattr(stage, table):
            yield f"stages.{stage_name}.{table}.{short}", False
            if table == "train" and short in stage.unscheduled:
                others = [each for each in stage.unscheduled if each != short]
                yield f"stages.{stage_name}.unscheduled", others


def _readers(recipe: Recipe, name: str) -> list[str]:
    return [reader for reader, spec in recipe.specs().items() if name in spec.reads()]


def _in_use(recipe: Recipe, leaving: list[str]) -> tuple[set[str], set[str]]:
    """The streams and parts that its fits and remaining losses reach."""
    specs = {name: spec for name, spec in recipe.specs().items() if name not in leaving}
    losses = {name: spec for name, spec in specs.items() if isinstance(spec, ObjectiveSpec)}
    read = [stream for loss in losses.values() for stream in loss.streams()]
    read += [fit.on for stage in recipe.stages.values() for fit in stage.fit.values() if fit.on]
    streams = wiring.streams_behind(recipe, read)
    parts = [*losses, *(part for each in streams.values() for part in wiring.parts_in(each))]
    return set(streams), set(wiring.with_parts_read(recipe, parts))
