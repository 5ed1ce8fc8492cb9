"""What `--fast` changes in a recipe, and which stages can take which shortcuts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shiftkit.errors import refuse
from shiftkit.recipe import files, wiring
from shiftkit.recipe.scenario import SET_IS_LABELLED
from shiftkit.recipe.schema import Recipe, Stage
from shiftkit.recipe.spec import Spec


def made_fast(
    tables: files.Tables, written: Iterable[tuple[str, Any]]
) -> tuple[files.Tables, dict[str, Any]]:
    """Lays each stage's `fast` over it, sparing `written` keys. Also returns the keys it set."""
    stages, settings = tables.get("stages"), dict[str, Any]()
    for name, stage in stages.items() if isinstance(stages, dict) else ():
        if isinstance(stage, dict) and isinstance(stage.get("fast"), dict):
            settings |= _leaves(f"stages.{name}", stage["fast"])
            tables = files.assign(tables, f"stages.{name}.fast", False)
    kept = {leaf for key, value in written for leaf in _leaves(key.replace(" ", ""), value)}
    settings = {key: value for key, value in settings.items() if key not in kept}
    for key, value in settings.items():
        tables = files.assign(tables, key, value)
    return tables, settings


def _leaves(place: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {place: value}
    return {k: v for key, each in value.items() for k, v in _leaves(f"{place}.{key}", each).items()}


def with_what_fits(recipe: Recipe, settings: dict[str, Any]) -> tuple[Recipe, dict[str, Any]]:
    """Leaves out the shortcuts that `fast` set and that a changed recipe can no longer take.

    One that the user set is refused instead.
    """
    stages, settings = dict(recipe.stages), dict(settings)
    for name, key, obstacle in _obstacles(recipe):
        if settings.pop(place := f"stages.{name}.{key}", None) is None:
            refuse(place, f"{obstacle}. Set it to false.")
        stages[name] = stages[name].model_copy(update={key: Stage.model_fields[key].default})
    return recipe.model_copy(update={"stages": stages}), settings


def _obstacles(recipe: Recipe) -> Iterator[tuple[str, str, str]]:
    """Each stage and shortcut that cannot work together, and why."""
    for name, stage in recipe.stages.items():
        for key in (key for key in ("cache_queries", "drop_tokens") if getattr(stage, key)):
            if not recipe.model.image_prompts():
                yield name, key, "it is for a model with prompts"
            elif key == "cache_queries" and "backbone" in {*stage.train, *stage.fit}:
                yield name, key, "they change as the backbone trains"
        if stage.freeze_share and (obstacle := _why_not_frozen(recipe, name)):
            yield name, "freeze_share", obstacle


def _why_not_frozen(recipe: Recipe, stage_name: str) -> str | None:
    specs, stage = recipe.specs(), recipe.stages[stage_name]
    if "backbone" not in stage.train:
        return "the whole backbone is frozen already"
    if recipe.model.image_prompts():
        return "prompts enter below the cut"
    readers = [f"{stage_name}/{loss}" for loss in stage.losses]
    for stream in wiring.stage_streams(recipe, stage).values():
        from_sets = stream.draw and SET_IS_LABELLED.keys() >= set(stream.draw)
        # Augmentation is applied before the early layers' output is stored.
        augments = [n for n in stream.through if from_sets and _only_augments(specs[n])]
        readers += [part for part in wiring.parts_in(stream) if part not in augments]
    for name in wiring.with_parts_read(recipe, readers):
        if "images" in specs[name].needs() | specs[name].gives():
            return f"'{specs[name].use}' works on images, which the steps would no longer have"
    return None


def _only_augments(spec: Spec) -> bool:
    return spec.kind == "transform" and spec.needs() == {"images"} and not spec.gives()
