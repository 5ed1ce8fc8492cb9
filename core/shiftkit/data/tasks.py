"""Sources that arrive in turn: the order of their classes, and cutting a set by task."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from shiftkit.data.classes import class_key, class_numbers, ordered_classes
from shiftkit.data.listing import Listing
from shiftkit.errors import ShiftkitError


def even_ends(classes: int, tasks: int, known: int = 0) -> list[int]:
    """How many classes are known after each task, when they differ in size by one at most."""
    if tasks > classes:
        raise ShiftkitError(f"its {classes} classes cannot make {tasks} tasks. Lower data.tasks.")
    return [known - (-classes * (task + 1) // tasks) for task in range(tasks)]


def by_arrival(
    known: Sequence[str], sources: Iterable[Collection[str]]
) -> tuple[tuple[str, ...], list[int]]:
    """The classes in the order that they come, and how many are known after each source."""
    classes, ends = tuple(known), []
    for names in sources:
        numbers = class_numbers(classes)
        classes += ordered_classes([[name for name in names if class_key(name) not in numbers]])
        ends.append(len(classes))
    return classes, ends


def cut_by_task(
    listing: Listing, classes: Sequence[str], ends: Sequence[int]
) -> dict[int, Listing]:
    """The images of the classes that each task brought, for the tasks that have any."""
    task_of = [task for task, span in enumerate(pairwise([0, *ends])) for _ in range(*span)]
    positions: dict[int, list[int]] = {task: [] for task in range(len(ends))}
    for position, number in enumerate(listing.label_numbers(classes)):
        if number >= 0:
            positions[task_of[number]].append(position)
    return {
        task: replace(listing.subset(own), origin=f"{listing.origin} (task {task})")
        for task, own in positions.items()
        if own
    }
