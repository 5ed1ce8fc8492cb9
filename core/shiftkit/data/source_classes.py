"""A run's classes, from its sources' labels, and refusing those that cannot be learnt."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from shiftkit.data.classes import class_key, class_numbers, distinct_classes, ordered_classes
from shiftkit.data.listing import Listing
from shiftkit.data.tasks import by_arrival, even_ends
from shiftkit.errors import ShiftkitError, some_of
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.scenario import SCENARIOS
from shiftkit.recipe.schema import Recipe


def settle_classes(plan: Plan, sources: Sequence[Listing]) -> tuple[tuple[str, ...], list[int]]:
    """The classes and, if the sources come in turn, how many are known after each."""
    recipe = plan.recipe
    if plan.earlier and plan.adapts_earlier:
        return plan.earlier.classes, []
    by_source = [_classes_of(listing) for listing in sources]
    if recipe.data.classes:
        by_source = [distinct_classes(recipe.data.classes, "data.classes")]
    classes, ends = ordered_classes(by_source), list[int]()
    if SCENARIOS[recipe.scenario].sources == "in-turn":
        classes, ends = _in_turn(plan, sources, by_source)
    for names in by_source if recipe.model.per_source else [classes]:
        if len(names) < 2:
            raise ShiftkitError(
                f"a classifier needs two classes, and there is only '{min(names)}'. "
                "Name the folder that holds the class folders."
            )
    if recipe.model.per_source and len(sources) > 1:
        _require_overlap(sources, by_source)
    reject_label = recipe.model.reject_label()
    if reject_label and class_key(reject_label) in class_numbers(classes):
        raise ShiftkitError(
            f"'{reject_label}' is both a class and the predictor's name for what it rejects. "
            "Rename one of them."
        )
    return classes, ends


def _classes_of(listing: Listing) -> set[str]:
    if bare := [n for n, label in zip(listing.names(), listing.labels, strict=True) if not label]:
        raise ShiftkitError(
            f"{len(bare)} images in {listing.origin} have no class ({some_of(bare, 2)}). "
            "Put each in a folder named after its class, or give each a label in the list."
        )
    return distinct_classes(listing.labels, listing.origin)


def _in_turn(
    plan: Plan, sources: Sequence[Listing], by_source: Sequence[Collection[str]]
) -> tuple[tuple[str, ...], list[int]]:
    recipe, known = plan.recipe, plan.earlier.classes if plan.earlier else ()
    classes, ends = by_arrival(known, by_source)
    for listing, (before, after) in zip(sources, pairwise([len(known), *ends]), strict=True):
        if before == after and SCENARIOS[recipe.scenario].tasks:
            raise ShiftkitError(
                f"{listing.origin} brings no new class, so it is not a task. For new domains of "
                "the same classes, start a run with --set scenario=domain-incremental."
            )
    sizes = list(map(len, by_source))
    if recipe.data.tasks:
        ends = even_ends(len(classes) - len(known), recipe.data.tasks, len(known))
        sizes = [after - before for before, after in pairwise([len(known), *ends])]
    _require_enough(recipe, min(sizes))
    return classes, [
        task["classes"] for task in (plan.earlier.tasks if plan.earlier else ())
    ] + ends


def _require_enough(recipe: Recipe, classes: int) -> None:
    for spec in recipe.specs().values():
        if classes < spec.least_classes:
            raise ShiftkitError(
                f"'{spec.use}' needs {spec.least_classes} classes in each task, and one has "
                f"{classes}. Make the tasks larger, or use a recipe without it."
            )


def _require_overlap(sources: Sequence[Listing], by_source: Sequence[Collection[str]]) -> None:
    keys = [class_numbers(names).keys() for names in by_source]
    for listing, own in zip(sources, keys, strict=True):
        if all(own.isdisjoint(other) for other in keys if other is not own):
            raise ShiftkitError(
                f"{listing.origin} shares no class with the other sources. Name their classes "
                "alike, or pool them with --set model.per_source=false."
            )
