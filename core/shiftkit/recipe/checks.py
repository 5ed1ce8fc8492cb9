"""Refusing recipes whose tables are each valid but cannot work together."""

import re
from collections.abc import Collection

from shiftkit.errors import did_you_mean, refuse
from shiftkit.recipe import wiring
from shiftkit.recipe.flow import Flow
from shiftkit.recipe.scenario import SCENARIOS, SET_IS_LABELLED, Episode
from shiftkit.recipe.schema import ModelParts, Recipe
from shiftkit.recipe.spec import AlignmentSpec
from shiftkit.recipe.usage import Usage, place_of


def check_wiring(recipe: Recipe, episodes: list[Episode], finished: Collection[str] = ()) -> None:
    """The `finished` parts are a classifier that an earlier run trained."""
    if recipe.stages and not episodes:
        refuse("stages", f"scenario '{recipe.scenario}' trains nothing. Choose another scenario.")
    if (episodes and not recipe.stages) or not (recipe.model.specs() or recipe.parts):
        missing = "stages" if episodes and not recipe.stages else "model"
        refuse(missing, 'it is missing. Write it, or build on a recipe with `extends = "NAME"`.')
    _check_model(recipe)
    if not finished:
        _check_routes(recipe, episodes)
    usage = Usage(recipe)
    usage.fitted.update(finished)
    for name, stage in recipe.stages.items():
        if stage.episodes == "target" and not any(map(stage.runs_in, episodes)):
            refuse(
                f"stages.{name}.episodes",
                f"scenario '{recipe.scenario}' has no 'target' episode. "
                f"Choose another scenario, or set stages.{name}=false.",
            )
    for episode in episodes:
        idle = not any(stage.runs_in(episode) for stage in recipe.stages.values())
        if idle and SCENARIOS[recipe.scenario].sources == "in-turn":
            refuse("stages", f'none learns source {episode.number}. Give one episodes = "all".')
        for name, stage in recipe.stages.items():
            if stage.runs_in(episode):
                StageCheck(recipe, name, episode, usage).check()
    for name, stage in recipe.stages.items():
        if not any(map(stage.runs_in, episodes)):  # it waits for a later episode
            StageCheck(recipe, name, episodes[-1], usage).check()
    usage.refuse_unused()
    _check_samplers_train_first(recipe, episodes, finished)


def _check_samplers_train_first(
    recipe: Recipe, episodes: list[Episode], finished: Collection[str]
) -> None:
    """A stage that is added to an inherited recipe comes last, which is too late for a sampler."""
    untrained = {name for name, part in recipe.parts.items() if part.kind == "sampler"}
    untrained -= set(finished)
    for episode in episodes:
        stages = {name: stage for name, stage in recipe.stages.items() if stage.runs_in(episode)}
        for name, stage in stages.items():
            untrained -= stage.train.keys()
            for late in (each for each in stages if untrained & stages[each].train.keys()):
                _, used = wiring.reached(recipe, [name], predictor=False)
                for part in sorted(untrained.intersection(used, stages[late].train)):
                    refuse(
                        f"stages.{name}",
                        f"it uses '{part}' before stages.{late} has trained it. Put that stage "
                        "first. Inherited stages come before new ones, so with `extends`, edit "
                        "the output of `shiftkit recipes show --resolved` instead.",
                    )


def _check_model(recipe: Recipe) -> None:
    model, specs = recipe.model, recipe.specs()
    for table, names, taken in (
        ("model.prompts", model.prompts, {*ModelParts.model_fields, *SET_IS_LABELLED}),
        ("parts", recipe.parts, {*ModelParts.model_fields, *SET_IS_LABELLED, *model.prompts}),
    ):
        for name in taken & names.keys():
            refuse(f"{table}.{name}", "this name means something else already. Choose another.")
    for name, spec in specs.items():
        place = place_of(recipe, name)
        for read, wanted in spec.reads().items():
            if read not in specs:
                refuse(place, f"there is no part '{read}'. {did_you_mean(read, specs)}")
            if not isinstance(specs[read], wanted):
                named = not wanted.model_fields["use"].is_required()
                words = " ".join(re.findall("[A-Z][a-z]+", wanted.__name__.removesuffix("Spec")))
                what = f"'{wanted.registered_name()}'" if named else f"a {words.lower()}"
                refuse(
                    place,
                    f"'{spec.use}' needs {place_of(recipe, read)} to be {what}, and it is "
                    f"'{specs[read].use}'. Change one of them.",
                )
            if objection := spec.objection_to(specs[read]):
                refuse(place, objection)

    if not model.specs():
        if not recipe.data.image_size:
            refuse("data.image_size", "a recipe with no backbone must give it.")
        return
    if not model.backbone or not model.head:
        missing = "head" if model.backbone else "backbone"
        refuse(f"model.{missing}", "a classifier needs one. `shiftkit parts` lists them.")
    for name, spec in model.specs().items():
        for need in sorted(spec.needs() - model.backbone.gives()):
            refuse(
                place_of(recipe, name),
                f"'{spec.use}' needs a backbone that takes {need}, and '{model.backbone.use}' "
                "does not. Choose another backbone.",
            )


def _check_routes(recipe: Recipe, episodes: list[Episode]) -> None:
    model = recipe.model
    routed = [name for name, spec in model.specs().items() if spec.per_domain()]
    if model.router and not routed:
        refuse("model.router", "no prompt or head differs by domain. Set it to false.")
    # Without a router, an image gets the prompt and head of the last domain.
    last = episodes[-1].sets[episodes[-1].kind] if episodes else ()
    if routed and not model.router and (len(last) != 1 or SCENARIOS[recipe.scenario].is_continual):
        refuse(
            place_of(recipe, routed[0]),
            "it differs by domain, and nothing says which one an image is from. Add a "
            "model.router, or adapt to one target.",
        )
    for episode in episodes:
        stages = [stage for stage in recipe.stages.values() if stage.runs_in(episode)]
        for name in routed if stages else ():
            if not any(name in {*stage.train, *stage.fit} for stage in stages):
                refuse(
                    place_of(recipe, name),
                    f"its weights for episode {episode.number} would stay random. Give {name} a "
                    "learning rate in that episode's `train`.",
                )


class StageCheck:
    """One stage as it would run in one episode."""

    def __init__(self, recipe: Recipe, name: str, episode: Episode, usage: Usage) -> None:
        self.recipe, self.name, self.episode, self.usage = recipe, name, episode, usage
        self.stage = recipe.stages[name]
        self.specs = recipe.specs()
        self.flow = Flow(recipe, episode, usage)
        self.place = f"stages.{name}"

    def check(self) -> None:
        for name, loss in self.stage.losses.items():
            self.usage.parts.add(f"{self.name}/{name}")
            for stream in loss.streams():
                self.flow.feed(loss, loss.needs(), stream, f"{self.place}.losses.{name}")
            if isinstance(loss, AlignmentSpec) and loss.paired:
                self._check_paired(loss, f"{self.place}.losses.{name}.between")
        for name, fit in self.stage.fit.items():
            self._check_fit(name, f"{self.place}.fit.{name}")
            if fit.when == "epoch" and not self.stage.losses:
                refuse(f"{self.place}.fit.{name}", 'with no losses there is no epoch. Use "end".')
        if self.stage.guard:
            self.flow.part(self.stage.guard, f"{self.place}.guard", "guard")
            self.usage.parts.add(self.stage.guard)
        if self.stage.renormalise:
            self.flow.require_images(self.stage.renormalise, f"{self.place}.renormalise")
        if self.stage.losses or self.stage.train:
            self._check_training()
        elif not (self.stage.fit or self.stage.renormalise):
            others = did_you_mean(self.name, self.recipe.stages.keys() - {self.name})
            refuse(self.place, f"a new stage needs `losses` or something to `fit`. {others}")

    def _check_paired(self, loss: AlignmentSpec, place: str) -> None:
        if len({wiring.rows_of(self.recipe, stream) for stream in loss.between}) > 1:
            refuse(place, f"'{loss.use}' compares row with row. Make one stream `from` the other.")

    def _check_fit(self, name: str, place: str) -> None:
        spec = self.flow.part(name, place)
        for stream in wiring.fit_streams(self.recipe, self.stage, self.episode, name):
            self.flow.feed(spec, spec.fit_needs(), stream, place)
            if not self.flow.has_rows(stream):
                refuse(place, f"'{stream}' draws from no set or memory. Set `on` to one that does.")
        self.usage.fitted.add(name)

    def _check_training(self) -> None:
        stage, data = self.stage, self.recipe.data
        if not stage.losses:
            refuse(f"{self.place}.losses", "there are none to train with. Add one.")
        if not stage.train:
            refuse(f"{self.place}.train", "name what trains, as in { head = 0.01 }.")
        reached = [name.rpartition("/")[2] for name in wiring.stage_parts(self.recipe, self.name)]
        for name in stage.train.keys() - set(reached):
            refuse(
                f"{self.place}.train.{name}",
                f"the stage uses no such part. {did_you_mean(name, reached)}",
            )
        losses = (f"{self.name}/{name}" for name in stage.losses)
        if "router" in stage.train and "router" not in wiring.with_parts_read(self.recipe, losses):
            refuse(f"{self.place}.train.router", "no loss reads it. Add one, or `fit` it instead.")
        for name in set(stage.unscheduled) - stage.train.keys():
            refuse(f"{self.place}.unscheduled", f"'{name}' does not train here. Remove it.")
        streams = wiring.stage_streams(self.recipe, stage)
        for name in stage.one_pass:
            if name not in streams:
                refuse(f"{self.place}.one_pass", f"no loss reads '{name}'. Remove it.")
            self.flow.require_images(name, f"{self.place}.one_pass")
        if stage.steps is None and (
            stage.epochs is None or not any(map(self.flow.has_rows, streams))
        ):
            refuse(self.place, "say how long it trains: `steps`, or `epochs` if it reads a set.")
        for stream in streams.values():
            fit = stage.fit.get(stream.labels or "")
            ready = stream.labels in self.usage.fitted and (fit is None or fit.when != "end")
            if stream.labels in self.usage.parts and self.specs[stream.labels].fitted and not ready:
                refuse(
                    f"{self.place}.fit",
                    f"'{stream.labels}' has no labels yet. Add {stream.labels} = \"epoch\".",
                )
        self._check_batch_sizes()
        if stage.keep_best and not ("source" in self.episode.sets and self.recipe.model.head):
            refuse(
                f"{self.place}.keep_best",
                "it selects a classifier by source labels, which this stage lacks. Set it to 0.",
            )
        if stage.keep_best and not data.has_validation():
            refuse(
                f"{self.place}.keep_best",
                "it needs data.holdout or data.validation. Give one, or set it to 0.",
            )

    def _check_batch_sizes(self) -> None:
        trained = wiring.learning_rates(self.recipe, self.name)
        for part in (name for name in trained if self.specs[name].normalises_batches):
            for name in (name for loss in self.stage.losses.values() for name in loss.streams()):
                stream = wiring.stream_named(self.recipe, name)
                if stream.draw and (stream.batch_size or self.stage.batch_size) == 1:
                    place = f"streams.{name}" if stream.batch_size else self.place
                    refuse(f"{place}.batch_size", f"{part} normalises batches. Make it 2 or more.")
