"""Source stages that several runs have in common, trained by the first and read by the rest."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from shiftkit.data.domains import RunData
from shiftkit.engine.model import Model
from shiftkit.recipe import wiring
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.scenario import Episode
from shiftkit.runs.fingerprint import digest, files_named, source_code
from shiftkit.runs.tensors import Snapshot

Log = Callable[..., None]


class SharedStages:
    def __init__(self, folder: Path, plan: Plan, data: RunData) -> None:
        self.folder, self.plan, self.data = folder, plan, data

    def covers(self, episode: Episode) -> bool:
        return episode.number == 0 and episode.kind == "source" and not self.plan.earlier

    def run(
        self, name: str, episode: Episode, model: Model, log: Log, train: Callable[[Log], None]
    ) -> None:
        """Leaves the model and the log as `train(log)` would."""
        stages = self.plan.stages(episode)
        parts, tables = self._reached(stages[: stages.index(name) + 1])
        specs = self.plan.recipe.specs()
        key = digest(
            tables,
            files_named(tables),
            source_code(specs[part] for part in parts),
            [self.data.digests(key, episode.sets["source"]) for key in ("source", "validation")],
            [model.member, model.classes, repr(model.preprocessing), repr(episode)],
            [model.device.type, model.precision, torch.get_num_threads()],
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{name}-{key[:32]}.safetensors"
        changing = wiring.parts_changed(self.plan.recipe)
        stored = [part for part in parts if part in changing or not model.parts[part].pretrained]
        with FileLock(path.with_suffix(".lock")):
            if path.exists():
                saved = Snapshot.read(path)
                model.load(saved.group("model"), set(stored) & set(saved.facts["parts"]))
                for event, fields in saved.facts["log"]:
                    log(event, **fields)
                return
            lines = []

            def noting(event: str, **fields: object) -> None:
                lines.append((event, fields))
                log(event, **fields)

            train(noting)
            snapshot = Snapshot({"parts": stored, "log": lines})
            snapshot.put("model", model.state(stored))
            snapshot.write(path)

    def _reached(self, stages: list[str]) -> tuple[list[str], Mapping[str, Any]]:
        """The parts that the stages use, and all that the recipe says of those and of them."""
        recipe = self.plan.recipe
        streams, parts = wiring.reached(recipe, stages, predictor=False)
        tables, specs = recipe.to_tables(), recipe.specs()
        return sorted(parts), {
            "settings": [recipe.seed, recipe.metric, recipe.model.per_source],
            "stages": {name: tables["stages"][name] for name in stages},
            "streams": {name: tables["streams"].get(name) for name in sorted(streams)},
            "parts": {name: specs[name].model_dump(mode="json") for name in sorted(parts)},
        }
