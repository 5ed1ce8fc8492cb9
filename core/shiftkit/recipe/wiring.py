"""Which streams and parts a stage reaches. Both the checks and the loop ask here."""

from collections.abc import Iterable

from shiftkit.recipe.scenario import Episode
from shiftkit.recipe.schema import Recipe, Stage, Stream


def stream_named(recipe: Recipe, name: str) -> Stream:
    """A stream with no other origin draws from the set, memory or sampler of its own name."""
    stream = recipe.streams.get(name) or Stream()
    return stream if stream.draw or stream.inputs else stream.model_copy(update={"draw": [name]})


def draws_rows(recipe: Recipe, stream: Stream) -> bool:
    """Whether it draws from sets and memories, which unlike samplers can be gone through."""
    kinds = {recipe.parts[name].kind for name in stream.draw if name in recipe.parts}
    return bool(stream.draw) and "sampler" not in kinds


def streams_behind(recipe: Recipe, names: Iterable[str]) -> dict[str, Stream]:
    """The named streams and all that they are made from, in the order first met."""
    found: dict[str, Stream] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop(0)
        if name not in found:
            found[name] = stream_named(recipe, name)
            waiting[:0] = found[name].inputs
    return found


def stage_streams(recipe: Recipe, stage: Stage) -> dict[str, Stream]:
    return streams_behind(recipe, (n for loss in stage.losses.values() for n in loss.streams()))


def fit_streams(recipe: Recipe, stage: Stage, episode: Episode, part: str) -> list[str]:
    """The streams on whose rows a stage fits `part`.

    Unless the recipe says, they are those behind all that it labels, or else the episode's set.
    """
    if chosen := stage.fit[part].on:
        return [chosen]
    labelled = [name for name, each in stage_streams(recipe, stage).items() if each.labels == part]
    behind = [name for name, each in streams_behind(recipe, labelled).items() if each.draw]
    return behind or [episode.kind]


def with_parts_read(recipe: Recipe, names: Iterable[str]) -> list[str]:
    """Those of `names` that are parts, and the parts that they call in turn."""
    specs = recipe.specs()
    found = [name for name in dict.fromkeys(names) if name in specs]
    for name in found:
        found += [read for read in specs[name].reads() if read in specs and read not in found]
    return found


def stage_parts(recipe: Recipe, stage_name: str) -> list[str]:
    """The parts that a step of the stage can call."""
    stage = recipe.stages[stage_name]
    names = [*recipe.model.specs(), *(f"{stage_name}/{loss}" for loss in stage.losses)]
    for stream in stage_streams(recipe, stage).values():
        names += parts_in(stream)
    return with_parts_read(recipe, names)


def parts_in(stream: Stream) -> list[str]:
    """The names in a stream that could be parts."""
    return [*stream.draw, *stream.through, *filter(None, [stream.labels])]


def reached(
    recipe: Recipe, stages: Iterable[str], predictor: bool = True
) -> tuple[set[str], set[str]]:
    """The streams and the parts that the stages use, with the classifier's."""
    streams, parts = set[str](), set(recipe.model.specs()) - (set() if predictor else {"predictor"})
    for name in stages:
        stage = recipe.stages[name]
        whole_sets = filter(None, [stage.renormalise, *(fit.on for fit in stage.fit.values())])
        used = stage_streams(recipe, stage) | streams_behind(recipe, whole_sets)
        streams |= used.keys()
        parts |= {*stage.fit, *stage.train, *(f"{name}/{loss}" for loss in stage.losses)}
        parts |= {stage.guard} if stage.guard else set()
        parts |= {part for stream in used.values() for part in parts_in(stream)}
    return streams, set(with_parts_read(recipe, parts))


def parts_changed(recipe: Recipe) -> set[str]:
    """The parts whose state some stage sets out to change."""
    names = {name for stage in recipe.stages for name in learning_rates(recipe, stage)}
    for stage in recipe.stages.values():
        names |= {*stage.fit, *(recipe.model.specs() if stage.renormalise else ())}
    return names


def memories_called(recipe: Recipe, parts: Iterable[str]) -> list[str]:
    """The memories that the parts call, and so may add to."""
    specs = recipe.specs()
    return [read for name in parts for read in specs[name].reads() if specs[read].kind == "memory"]


def rows_of(recipe: Recipe, name: str) -> str:
    """The stream that chooses this one's rows: itself, or the first that it comes `from`."""
    parent = stream_named(recipe, name).parent
    return rows_of(recipe, parent) if parent else name


def reads_pixels(recipe: Recipe, stage_name: str) -> bool:
    """Whether a step could need images even when the backbone's output for them is known."""
    specs, stage = recipe.specs(), recipe.stages[stage_name]
    joins = stage.one_pass or any(each.join for each in stage_streams(recipe, stage).values())
    parts = stage_parts(recipe, stage_name)
    return bool(joins) or any("images" in specs[name].needs() for name in parts)


def learning_rates(recipe: Recipe, stage_name: str) -> dict[str, float]:
    """The stage's `train` table, with its own losses under their names in the run."""
    stage = recipe.stages[stage_name]
    return {
        f"{stage_name}/{name}" if name in stage.losses else name: rate
        for name, rate in stage.train.items()
    }
