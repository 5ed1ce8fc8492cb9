"""A finished run that a recipe starts from, as far as it can be known without its weights."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shiftkit.discovery.catalog import Catalog
from shiftkit.errors import refuse
from shiftkit.recipe import files
from shiftkit.recipe.scenario import SCENARIOS
from shiftkit.recipe.schema import Recipe
from shiftkit.runs.folder import RunFolder

# What the saved weights were made for. The stages may change.
FIXED_DATA = ("image_size", "resize", "crop", "mean", "std")


@dataclass(frozen=True)
class Earlier:
    """One whose sources came in turn, and which now gets more of them."""

    folder: RunFolder
    manifest: Mapping[str, Any]
    tables: files.Tables
    # The records that the new run's follow.
    scores: list[files.Tables]

    @classmethod
    def open(cls, path: str | Path) -> Self:
        folder = RunFolder(Path(path))
        manifest, tables = folder.read_manifest(), files.read_toml(folder.recipe)
        return cls(folder, manifest, tables, json.loads(folder.metrics.read_bytes())["stages"])

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.manifest["classes"])

    @property
    def tasks(self) -> list[dict[str, int]]:
        """For each source: its number of `images`, and of the `classes` known once it came."""
        return self.manifest["tasks"]

    def adopted_by(self, tables: files.Tables, recipe: Path, catalog: Catalog) -> files.Tables:
        """The recipe's tables, with the run's own backbone, seed and way of reading images."""
        own, scenario = self.tables, SCENARIOS.get(str(tables.get("scenario")))
        in_turn = scenario is not None and scenario.sources == "in-turn"
        if not in_turn and (recipe.stem != self.manifest["recipe"] or "tasks" not in self.manifest):
            refuse(
                "--from",
                f"{recipe.stem} does not learn sources in turn, nor adapt without its source. "
                "Use a recipe that does.",
            )
        if "tasks" not in self.manifest:
            incremental = (name for name, each in SCENARIOS.items() if each.sources == "in-turn")
            refuse(
                "--from",
                f"{self.folder.path} is a '{own.get('scenario')}' run. Only "
                f"{' and '.join(incremental)} runs can learn another source.",
            )
        data = {key: each for key, each in tables.get("data", {}).items() if key not in FIXED_DATA}
        if recipe.resolve() == self.folder.recipe.resolve():  # its images have been learnt
            data = {key: each for key, each in data.items() if not isinstance(each, list)}
            data.pop("tasks", None)
        return tables | {
            "scenario": own["scenario"],
            "seed": own["seed"],
            "precision": own["precision"],
            "data": data
            | {key: own["data"][key] for key in (*FIXED_DATA, "holdout") if key in own["data"]},
            "model": tables.get("model", {}) | {"backbone": own["model"]["backbone"]},
        }

    def settled(self, recipe: Recipe) -> Recipe:
        """`recipe` as it will run, once it is known to fit the saved weights."""
        now, then = (
            {key: tables[key] for key in ("scenario", "model", "parts")}
            for tables in (recipe.to_tables(), self.tables)
        )
        self._require_alike(recipe, now, then)
        return recipe

    def inherited(self, recipe: Recipe) -> list[str]:
        """The parts that start from the run's state."""
        return list(recipe.specs())

    def _require_alike(self, recipe: Recipe, now: files.Tables, then: files.Tables) -> None:
        now, then = (
            fixed | {"data": {key: tables["data"].get(key) for key in FIXED_DATA}}
            for fixed, tables in ((now, recipe.to_tables()), (then, self.tables))
        )
        # A file of weights may have moved. Those that the run did not store are checked by hash.
        for place, here, there in differences(now, then):
            if not place.endswith(".weights"):
                refuse(
                    place,
                    f"it is {here} here, and {there} in the run that --from continues. "
                    f"Make them alike, or give {self.folder.recipe} as the recipe.",
                )


def differences(here: object, there: object, place: str = "") -> Iterator[tuple[str, str, str]]:
    """Each dotted key at which two recipes' tables differ, with both values in words."""
    if isinstance(here, dict) and isinstance(there, dict):
        for key in here | there:
            yield from differences(here.get(key), there.get(key), f"{place}.{key}".lstrip("."))
    elif here != there:
        yield place, _worded(here), _worded(there)


def _worded(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("use", "a table")
    return "absent" if value is None else repr(value)
