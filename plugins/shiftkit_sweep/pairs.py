"""The columns of a sweep: which domains each run learns from, and which it is scored on."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

from shiftkit import ShiftkitError

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Sequence[PathLike] | None


@dataclass(frozen=True)
class Pair:
    """Paths, and their short names. Where it has no paths, the recipe's own stand."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    source: str
    target: str

    @property
    def title(self) -> str:
        return f"{self.source} → {self.target}".strip(" →")

    def tested_on(self, tests: Paths) -> Pair:
        """With no target, the test sets say what the column scores."""
        names = short_names(_absolute(tests)).values()
        return replace(self, target=self.target or " + ".join(names))

    def changes(self) -> dict[str, list[str] | None]:
        return {"source": list(self.sources) or None, "target": list(self.targets) or None}


def listed(given: object) -> list[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def make_pairs(
    domains: Paths, leave_one_out: bool, pairs: Sequence[tuple[Paths, Paths]]
) -> list[Pair]:
    every, chosen = _absolute(domains), [tuple(map(_absolute, pair)) for pair in pairs]
    if (every or leave_one_out) and len(every) < 2:
        raise ShiftkitError("--domain: pairs need two domains or more. Repeat it.")
    if leave_one_out:
        chosen += [(tuple(each for each in every if each != one), (one,)) for one in every]
    else:
        chosen += [((source,), (target,)) for source, target in permutations(every, 2)]
    names = short_names(path for pair in chosen for side in pair for path in side)

    def named(paths: tuple[str, ...]) -> str:
        return " + ".join(names[path] for path in paths)

    distinct = dict.fromkeys(chosen or [((), ())])
    return [Pair(sources, targets, named(sources), named(targets)) for sources, targets in distinct]


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Each path's last step, or if two share that, the steps in which they differ."""
    steps = {path: Path(path).parts for path in paths}
    while len(steps) > 1 and len({each[-1:] for each in steps.values()}) == 1:  # amazon/images
        steps = {path: each[:-1] for path, each in steps.items()}
    for depth in range(1, max(map(len, steps.values()), default=0) + 1):
        names = {path: str(Path(*each[-depth:])) for path, each in steps.items()}
        if len(set(names.values())) == len(names):
            return names
    return {}


def _absolute(paths: Paths) -> tuple[str, ...]:
    for path in listed(paths):
        if not os.path.exists(os.path.expanduser(path)):
            raise ShiftkitError(f"there is no folder or file {path}. Check the path.")
    return tuple(dict.fromkeys(os.path.abspath(os.path.expanduser(each)) for each in listed(paths)))
