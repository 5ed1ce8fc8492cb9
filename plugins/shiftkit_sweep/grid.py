"""From a sweep's arguments to its cells and their jobs, without torch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import shiftkit
from shiftkit import ShiftkitError
from shiftkit_sweep.jobs import Job
from shiftkit_sweep.pairs import Pair
from shiftkit_sweep.settings import Change, applies, swaps_first


@dataclass(frozen=True)
class Cell:
    """One recipe with one setting on one pair. If it is refused, it has no jobs."""

    recipe: str
    setting: str
    pair: Pair
    jobs: Sequence[Job] = ()
    refusal: str | None = None
    metric: str = ""
    has_validation: bool = False
    has_target: bool = False

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.recipe, self.setting, self.pair.title)))


@dataclass(frozen=True)
class Grid:
    recipes: Sequence[str]
    pairs: Sequence[Pair]
    seeds: Sequence[int]
    fixed: Sequence[Change]
    axes: Sequence[Sequence[Change]]
    changes: Mapping[str, Any]
    out: Path

    def cells(self, say: Callable[[str], None]) -> Iterator[Cell]:
        tables = {recipe: shiftkit.check(recipe).recipe.to_tables() for recipe in self.recipes}
        keys = dict.fromkeys(change.key for each in (self.fixed, *self.axes) for change in each)
        for recipe, name in _recipe_names(self.recipes).items():
            skipped = [key for key in keys if not applies(key, tables[recipe], [*tables.values()])]
            if skipped:
                say(f"{name} has nothing that {', '.join(skipped)} would change.")
            fixed = [change for change in self.fixed if change.key not in skipped]
            axes = [axis for axis in self.axes if axis[0].key not in skipped]
            for setting, pair in product(product(*axes), self.pairs):
                shown = ", ".join(f"{change.key}={change.shown}" for change in setting)
                made = swaps_first([*fixed, *setting])
                yield self._planned(Cell(name, shown, pair), recipe, made)

    def _planned(self, cell: Cell, recipe: str, made: Sequence[Change]) -> Cell:
        changes = {**self.changes, **cell.pair.changes(), "set": [each.assignment for each in made]}
        try:
            plan = shiftkit.check(recipe, **changes)
            if missing := plan.missing_data():
                raise ShiftkitError(f"it needs images. Add --domain, or {' and '.join(missing)}.")
            fingerprint = shiftkit.fingerprint(recipe, **changes)
        except ShiftkitError as error:
            return Cell(cell.recipe, cell.setting, cell.pair, refusal=" ".join(str(error).split()))
        data = plan.recipe.data
        for domain in data.source + data.target + data.test:
            if isinstance(domain, str) and self.out.resolve().is_relative_to(
                Path(domain).resolve()
            ):
                raise ShiftkitError(f"--out lies among the images of {domain}. Choose another.")
        jobs = [
            Job(f"{cell.title}, seed {seed}", recipe, changes, fingerprint, seed, self.out)
            for seed in self.seeds
        ]
        has_target = bool(data.target or data.test or data.splits.test)
        facts = (plan.recipe.metric, data.has_validation(), has_target)
        return Cell(cell.recipe, cell.setting, cell.pair, jobs, None, *facts)


def _recipe_names(recipes: Sequence[str]) -> dict[str, str]:
    """A file goes by its stem, unless another recipe has that name."""
    stems = {each: Path(each).stem if each.lower().endswith(".toml") else each for each in recipes}
    clash = len(set(stems.values())) < len(stems)
    return {each: each for each in recipes} if clash else stems
