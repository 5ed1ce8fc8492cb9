"""A finished run that a recipe continues, as far as it can be known without its weights."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shiftkit.errors import refuse
from shiftkit.recipe import files
from shiftkit.recipe.scenario import SCENARIOS
from shiftkit.recipe.schema import Recipe
from shiftkit.runs.folder import RunFolder

# What the saved weights were made for. The stages may change.
FIXED_DATA = ("image_size", "resize", "crop", "mean", "std")
FIXED = ("scenario", "model", "parts", "data")


@dataclass(frozen=True)
class Earlier:
    folder: RunFolder
    manifest: Mapping[str, Any]
    tables: files.Tables
    scores: list[dict[str, Any]]

    @classmethod
    def open(cls, path: str) -> Self:
        folder = RunFolder(Path(path))
        manifest, tables = folder.read_manifest(), files.read_toml(folder.recipe)
        if "tasks" not in manifest:
            incremental = (name for name, each in SCENARIOS.items() if each.sources == "in-turn")
            refuse(
                "--from",
                f"{path} is a '{tables.get('scenario')}' run. Only {' and '.join(incremental)} "
                "runs can be continued.",
            )
        return cls(folder, manifest, tables, json.loads(folder.metrics.read_bytes())["stages"])

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.manifest["classes"])

    @property
    def tasks(self) -> list[dict[str, int]]:
        """For each source: its number of `images`, and of the `classes` known once it came."""
        return self.manifest["tasks"]

    def adopted_by(self, tables: files.Tables, recipe: Path) -> files.Tables:
        """The recipe's tables, with the run's own backbone, seed and way of reading images."""
        own, scenario = self.tables, SCENARIOS.get(str(tables.get("scenario")))
        if (scenario is None or scenario.sources != "in-turn") and recipe.stem != self.manifest[
            "recipe"
        ]:
            refuse("--from", f"{recipe.stem} does not learn sources in turn. Use the run's recipe.")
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

    def require_same_model(self, recipe: Recipe) -> None:
        now, then = (
            {key: tables[key] for key in FIXED}
            | {"data": {key: tables["data"].get(key) for key in FIXED_DATA}}
            for tables in (recipe.to_tables(), self.tables)
        )
        for place, here, there in _differences(now, then):
            refuse(
                place,
                f"it is {_worded(here)} here, and {_worded(there)} in the run that --from "
                f"continues. Make them alike, or give {self.folder.recipe} as the recipe.",
            )


def _differences(here: object, there: object, place: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(here, dict) and isinstance(there, dict):
        # A file of weights may have moved. Those that the run did not store are checked by hash.
        for key in (key for key in here | there if key != "weights"):
            yield from _differences(here.get(key), there.get(key), f"{place}.{key}".lstrip("."))
    elif here != there:
        yield place, here, there


def _worded(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("use")
    return "absent" if value is None else repr(value)
