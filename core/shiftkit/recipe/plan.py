"""A checked recipe, and the episodes that it will run."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from shiftkit.discovery.catalog import Catalog
from shiftkit.errors import ShiftkitError, refuse
from shiftkit.recipe import files
from shiftkit.recipe.adapted import Adapted
from shiftkit.recipe.checks import check_wiring
from shiftkit.recipe.earlier import Earlier
from shiftkit.recipe.fast import made_fast, with_what_fits
from shiftkit.recipe.scenario import SCENARIOS, Episode
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.swaps import Swaps
from shiftkit.recipe.table import absolute_path, as_list

Assignments = Mapping[str, Any] | Iterable[str]

# Arguments of `run` and `check` that are short for a key of the recipe.
SHORTHANDS = {
    "source": "data.source",
    "target": "data.target",
    "test": "data.test",
    "image_size": "data.image_size",
    "device": "device",
    "seed": "seed",
    "from_run": "from",
    "site": "site",
    "source_sample": "data.source_sample",
    "fast": "fast",
}


@dataclass(frozen=True)
class Plan:
    name: str
    recipe: Recipe
    earlier: Earlier | None = None
    # The keys that were set for the sake of swapped parts.
    supplied: Mapping[str, Any] = field(default_factory=dict)
    # Those that `fast` set.
    shortcuts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def adapts_earlier(self) -> bool:
        """Whether it has no source episode, and starts from a finished run's classifier."""
        return isinstance(self.earlier, Adapted)

    def about_fast(self) -> str | None:
        """What to tell a user who asked for `--fast`."""
        stages = self.recipe.stages
        own = {key: each for key, each in self.shortcuts.items() if key.split(".")[1] in stages}
        if own:
            return f"--fast sets {', '.join(f'{k}={json.dumps(v)}' for k, v in own.items())}"
        if self.recipe.fast and not any(stage.takes_shortcuts() for stage in stages.values()):
            return f"--fast changes nothing: '{self.name}' offers no shortcut, and runs as written."
        return None

    def inherited(self) -> list[str]:
        """The parts that do not start afresh."""
        return self.earlier.inherited(self.recipe) if self.earlier else []

    def members(self) -> list[tuple[int, ...]]:
        """The source domains of each model that the run trains."""
        sources = self._domains()[0]
        return [(each,) for each in sources] if self.recipe.model.per_source else [sources]

    def episodes(self, member: int = 0, sizes: Mapping[int, int] | None = None) -> list[Episode]:
        """Without the `sizes` of the targets, one episode stands for all of a target's chunks."""
        most = self.recipe.data.chunk_size
        # No chunk may be left with a single image, which BatchNorm cannot train on.
        chunks = {
            domain: min(math.ceil(size / most), size // 2)
            for domain, size in (sizes or {}).items()
            if most and size > most
        }
        scenario = SCENARIOS[self.recipe.scenario]
        episodes = scenario.episodes(self.members()[member], self._domains()[1], chunks)
        return episodes[1:] if self.adapts_earlier else episodes

    def stages(self, episode: Episode) -> list[str]:
        return [name for name, stage in self.recipe.stages.items() if stage.runs_in(episode)]

    def _domains(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        # A recipe can be checked before it has data, as if it had the least that it takes.
        data = self.recipe.data
        sources = data.tasks or len(data.source) or SCENARIOS[self.recipe.scenario].least_sources
        if isinstance(self.earlier, Adapted):
            sources = len(self.earlier.manifest["members"])
        first = len(self.earlier.tasks) if self.earlier else 0
        numbers = range(first, first + sources + (len(data.target) or 1))
        return tuple(numbers[:sources]), tuple(numbers[sources:])

    def missing_data(self) -> list[str]:
        """The arguments that `run` still needs."""
        data, scenario = self.recipe.data, SCENARIOS[self.recipe.scenario]
        needed = {
            "--source PATH": scenario.sources != "unseen"
            and not (data.source or self.adapts_earlier),
            "--set data.classes=[cat,dog] (or --source PATH, to take their names from)": (
                scenario.sources == "unseen" and not (data.source or data.classes)
            ),
            "--target PATH": scenario.targets != "unseen" and not data.target,
            "--set data.labelled_target=PATH (or --set data.shots=3, to draw them from a "
            "labelled target)": scenario.labelled_target and not data.has_target_labels(),
        }
        return [argument for argument, missing in needed.items() if missing]


def make_plan(
    recipe: str | os.PathLike[str],
    catalog: Catalog,
    shorthands: Mapping[str, Any],
    backbone: str | None = None,
    assignments: Assignments = (),
) -> Plan:
    path = files.locate(recipe, catalog)
    changes = [(SHORTHANDS[name], value) for name, value in shorthands.items() if value is not None]
    if isinstance(assignments, Mapping):
        changes += assignments.items()
    elif isinstance(assignments, str):
        changes.append(files.parse_assignment(assignments))
    else:
        changes += map(files.parse_assignment, assignments)

    if any(key.strip() == "extends" for key, _ in changes):
        raise ShiftkitError("--set cannot change `extends`. Name the other recipe instead.")

    swaps = Swaps(catalog)
    tables = files.read_extended(path, catalog, swaps.merge)
    run = absolute_path(dict(changes).get("from", tables.get("from")))
    earlier: Earlier | None = None
    if isinstance(run, str):
        scenario = SCENARIOS.get(str(dict(changes).get("scenario", tables.get("scenario"))))
        if scenario and scenario.is_source_free:
            earlier = Adapted.for_site(run, dict(changes).get("site", tables.get("site")))
            tables = files.without_built_in_targets(tables)
        else:
            earlier = Earlier.open(run)
        tables = earlier.adopted_by(tables, path, catalog)
    if (source := shorthands.get("source")) is not None:
        tables = files.without_built_in_targets(tables)
        if earlier or len(as_list(source)) > 1:  # each is then one task
            tables = files.assign(tables, "data.tasks", False)
    if backbone is not None:
        tables = files.assign(
            tables, "model.backbone", files.backbone_table(backbone, tables, catalog)
        )
    for key, value in changes:
        tables = files.assign(tables, key, value, swaps.merge)
    tables, shortcuts = made_fast(tables, changes) if tables.get("fast") is True else (tables, {})
    parsed = swaps.rewired(tables)
    settled = earlier.settled(parsed) if earlier else parsed
    plan = Plan(path.stem, settled, earlier, swaps.supplied)
    if parsed.site is not None and not plan.adapts_earlier:
        refuse("site", "only a model that is adapted has sites. Use `shiftkit adapt`.")
    if parsed.data.source_sample and parsed.site is None:
        refuse("--source", "its images only tell the source from a site. Add --site NAME.")
    _check_domains(plan.recipe)
    check_wiring(plan.recipe, plan.episodes(), plan.inherited() if plan.adapts_earlier else ())
    fitting, shortcuts = with_what_fits(plan.recipe, shortcuts)
    return replace(plan, recipe=fitting, shortcuts=shortcuts)


def _check_domains(recipe: Recipe) -> None:
    data, scenario = recipe.data, SCENARIOS[recipe.scenario]
    for key in ("source", "target", "test", "labelled_target", "validation"):
        for domain in getattr(data, key):
            if isinstance(domain, str) and not os.path.exists(domain):
                refuse(f"data.{key}", f"there is no folder or file {domain}. Check the path.")
    if 0 < len(data.source) < scenario.least_sources:
        refuse("data.source", f"'{recipe.scenario}' needs several sources. Repeat --source.")
    if recipe.model.per_source and (scenario.sources != "pooled" or scenario.least_sources > 1):
        refuse("model.per_source", f"'{recipe.scenario}' trains one model. Set it to false.")
    for key in ("labelled_target", "splits.labelled_target", "shots"):
        if attrgetter(key)(data) and not scenario.labelled_target:
            refuse(f"data.{key}", 'only scenario = "semi-supervised" reads it. Remove it.')
    if data.tasks and not scenario.tasks:
        refuse("data.tasks", 'only scenario = "class-incremental" has tasks. Remove it.')
    if data.tasks and len(data.source) > 1:
        refuse("data.tasks", "it splits one source, and several are a task each. Remove it.")
    if data.classes and scenario.sources != "unseen":
        refuse("data.classes", "the source's labels name the classes here. Remove it.")
    if data.chunk_size and scenario.targets != "in-turn":
        refuse("data.chunk_size", 'only scenario = "continual" has chunks. Remove it.')
    for key, each in (("validation", "source"), ("labelled_target", "target")):
        given, domains = getattr(data, key), getattr(data, each)
        if given and domains and len(given) != len(domains):
            refuse(f"data.{key}", f"give one path for each {each}, in the same order.")
