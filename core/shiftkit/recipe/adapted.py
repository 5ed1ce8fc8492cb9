"""A recipe that adapts a finished run's classifier, which stands in for its own source episode."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from shiftkit.data.classes import folded
from shiftkit.discovery.catalog import Catalog
from shiftkit.errors import refuse, some_of
from shiftkit.recipe import files, wiring
from shiftkit.recipe.earlier import FIXED_DATA, Earlier
from shiftkit.recipe.scenario import Episode
from shiftkit.recipe.schema import Recipe
from shiftkit.runs.folder import ORIGINAL_SITE, UNNAMED_SITE, RunFolder

SOURCE_EPISODE = Episode(0, "source", {"source": (0,)})
TARGET_EPISODE = Episode(1, "target", {"target": (1,)})


@dataclass(frozen=True)
class Adapted(Earlier):
    # If the new run is a site: the models that are there already, and its name as they spell it.
    sites: Mapping[str, RunFolder] = field(default_factory=dict)
    site: str | None = None

    @property
    def original(self) -> RunFolder:
        """The model before any adaptation, which the new run keeps."""
        return self.sites.get(ORIGINAL_SITE) or self.folder.original()

    @classmethod
    def for_site(cls, path: str, site: object) -> Self:
        """A new site starts from the original model, and one that is there from its own."""
        run = cls.open(path)
        sites = run.folder.site_folders(run.manifest)
        if site is None or site is False:
            if sites:
                names = some_of(name for name in sites if name != ORIGINAL_SITE)
                refuse("--site", f"{path} has sites ({names}). Name one of them, or a new one.")
            return run
        name = str(site).strip()
        if folded(name) in ("", ORIGINAL_SITE):
            refuse("--site", f"a site cannot be called '{name}'. Choose another name.")
        if not sites:
            original = run.folder.original()
            adapted = {} if original is run.folder else {UNNAMED_SITE: run.folder}
            sites = {ORIGINAL_SITE: original} | adapted
        name = next((each for each in sites if folded(each) == folded(name)), name)
        return replace(cls.open(sites.get(name, sites[ORIGINAL_SITE]).path), sites=sites, site=name)

    @property
    def tasks(self) -> list[dict[str, int]]:
        return []

    def adopted_by(self, tables: files.Tables, recipe: Path, catalog: Catalog) -> files.Tables:
        """The recipe's tables, around the run's classifier. Only a predictor may be its own."""
        own = self.tables
        if not self.classes:
            refuse("--from", f"the run in {self.folder.path} trained no classifier. Name another.")
        chosen = tables.get("model", {}).get("predictor")
        predictor = {"predictor": chosen} if chosen else {}
        stored = Recipe.parse({key: own.get(key, {}) for key in ("model", "parts")}, catalog)
        read = wiring.with_parts_read(stored, stored.model.specs().keys() - predictor.keys())
        parts = {name: own["parts"][name] for name in read if name in stored.parts}
        dropped = (*FIXED_DATA, "source", "validation", "holdout", "classes", "splits")
        data = {key: each for key, each in tables.get("data", {}).items() if key not in dropped}
        return tables | {
            "data": data | {key: own["data"][key] for key in FIXED_DATA if key in own["data"]},
            "model": own["model"] | predictor,
            "parts": tables.get("parts", {}) | parts,
        }

    def settled(self, recipe: Recipe) -> Recipe:
        """`recipe` without what only its source episode would have used."""
        if recipe.data.source:
            refuse("data.source", "the run that --from names takes the source's place. Remove it.")
        then = {key: each for key, each in self.tables["model"].items() if key != "predictor"}
        now = {key: each for key, each in recipe.to_tables()["model"].items() if key != "predictor"}
        self._require_alike(recipe, {"model": now}, {"model": then})

        absent = {"neck"} - recipe.model.specs().keys()
        stages = {
            name: stage.model_copy(update={"train": _without(stage.train, absent)})
            for name, stage in recipe.stages.items()
            if stage.runs_in(TARGET_EPISODE)
        }
        later = recipe.model_copy(update={"stages": stages})
        streams, parts = wiring.reached(recipe, recipe.stages)
        streams_left, parts_left = wiring.reached(recipe, stages)
        for stage in (each for each in recipe.stages.values() if each.runs_in(SOURCE_EPISODE)):
            for name in stage.fit.keys() & parts_left & recipe.parts.keys():
                refuse(
                    f"parts.{name}",
                    "it is fitted on the source, which a finished run does not hold. Give "
                    "--source instead of --from, or choose another recipe.",
                )
        return later.model_copy(
            update={
                "streams": _without(recipe.streams, streams - streams_left),
                "parts": _without(recipe.parts, parts - parts_left),
            }
        )

    def inherited(self, recipe: Recipe) -> list[str]:
        """The classifier, but for a predictor that is not the run's."""
        names = recipe.model.specs().keys()
        if recipe.to_tables()["model"].get("predictor") != self.tables["model"].get("predictor"):
            return wiring.with_parts_read(recipe, names - {"predictor"})
        return wiring.with_parts_read(recipe, names)


def _without[Value](table: dict[str, Value], keys: set[str]) -> dict[str, Value]:
    return {key: value for key, value in table.items() if key not in keys}
