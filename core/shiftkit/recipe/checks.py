"""Refusing recipes whose tables are each valid but cannot work together."""

from collections.abc import Collection
from typing import NoReturn

from shiftkit.errors import ShiftkitError, did_you_mean
from shiftkit.recipe import wiring
from shiftkit.recipe.scenario import SET_IS_LABELLED, Episode
from shiftkit.recipe.schema import ModelParts, Recipe
from shiftkit.recipe.spec import Spec


def refuse(place: str, problem: str) -> NoReturn:
    raise ShiftkitError(f"{place}: {problem}")


def check_wiring(recipe: Recipe, episodes: list[Episode]) -> None:
    if not (recipe.stages and (recipe.model.specs() or recipe.parts)):
        missing = "model" if recipe.stages else "stages"
        refuse(missing, 'it is missing. Write it, or build on a recipe with `extends = "NAME"`.')
    _check_model(recipe)
    usage = Usage(recipe)
    for name, stage in recipe.stages.items():
        if stage.episodes == "target" and not any(map(stage.runs_in, episodes)):
            refuse(
                f"stages.{name}.episodes",
                f"scenario '{recipe.scenario}' has no 'target' episode. "
                f"Choose another scenario, or set stages.{name}=false.",
            )
    for episode in episodes:
        for name, stage in recipe.stages.items():
            if stage.runs_in(episode):
                StageCheck(recipe, name, episode, usage).check()
    for name, stage in recipe.stages.items():
        if not any(map(stage.runs_in, episodes)):  # it waits for a later episode
            StageCheck(recipe, name, episodes[-1], usage).check()
    usage.refuse_unused()


def _check_model(recipe: Recipe) -> None:
    model, specs = recipe.model, recipe.specs()
    for table, names, taken in (
        ("model.prompts", model.prompts, {*ModelParts.model_fields, *SET_IS_LABELLED}),
        ("parts", recipe.parts, {*ModelParts.model_fields, *SET_IS_LABELLED, *model.prompts}),
    ):
        for name in taken & names.keys():
            refuse(f"{table}.{name}", "this name means something else already. Choose another.")
    for name, spec in specs.items():
        for read in set(spec.reads()) - specs.keys():
            refuse(_place(recipe, name), f"there is no part '{read}'. {did_you_mean(read, specs)}")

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
                _place(recipe, name),
                f"'{spec.use}' needs a backbone that takes {need}, and '{model.backbone.use}' "
                "does not. Choose another backbone.",
            )


def _place(recipe: Recipe, part: str) -> str:
    if part in recipe.parts:
        return f"parts.{part}"
    if part in recipe.model.prompts:
        return f"model.prompts.{part}"
    return f"stages.{part.replace('/', '.losses.')}" if "/" in part else f"model.{part}"


class Usage:
    """What the stages checked so far read and fit."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.streams: set[str] = set()
        self.parts = set(recipe.model.specs())
        self.fitted: set[str] = set()

    def refuse_unused(self) -> None:
        recipe, specs = self.recipe, self.recipe.specs()
        read = wiring.with_parts_read(recipe, self.parts)
        unread = [name for name in recipe.parts if name not in read]
        places = [f"parts.{name}" for name in unread]
        for name, stream in recipe.streams.items():
            if name not in self.streams:
                places.append(f"streams.{name}")
            elif stream.labels in unread:
                places.append(f"streams.{name}.labels")
        if places:
            fits = [
                f"stages.{stage_name}.fit.{name}"
                for stage_name, stage in recipe.stages.items()
                for name in stage.fit
                if name in unread
            ]
            removal = " ".join(f"--set {place}=false" for place in places + fits)
            refuse(places[0], f"nothing reads it. Use it in a loss, or remove it with\n{removal}")
        for name in read:
            if specs[name].fitted and name not in self.fitted:
                refuse(
                    _place(recipe, name),
                    f"'{specs[name].use}' must be fitted. Name it in a stage's `fit` table.",
                )


class StageCheck:
    """One stage as it would run in one episode."""

    def __init__(self, recipe: Recipe, name: str, episode: Episode, usage: Usage) -> None:
        self.recipe, self.name, self.episode, self.usage = recipe, name, episode, usage
        self.stage = recipe.stages[name]
        self.specs = recipe.specs()
        self.place = f"stages.{name}"

    def check(self) -> None:
        for name, loss in self.stage.losses.items():
            self.usage.parts.add(f"{self.name}/{name}")
            for stream in loss.streams():
                self._feed(loss, stream, f"{self.place}.losses.{name}")
        for name, fit in self.stage.fit.items():
            self._check_fit(name, f"{self.place}.fit.{name}")
            if fit.when == "epoch" and not self.stage.losses:
                refuse(f"{self.place}.fit.{name}", 'with no losses there is no epoch. Use "end".')
        if self.stage.losses or self.stage.train:
            self._check_training()
        elif not self.stage.fit:
            others = did_you_mean(self.name, self.recipe.stages.keys() - {self.name})
            refuse(self.place, f"a new stage needs `losses` or something to `fit`. {others}")

    def _check_fit(self, name: str, place: str) -> None:
        spec = self._part(name, place)
        for stream in wiring.fit_streams(self.recipe, self.stage, self.episode, name):
            self._feed(spec, stream, place)
            if not self._has_rows(stream):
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
        streams = wiring.stage_streams(self.recipe, stage)
        if stage.steps is None and (stage.epochs is None or not any(map(self._has_rows, streams))):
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
        if stage.keep_best and not (data.holdout or data.validation):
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

    def _has_rows(self, stream: str) -> bool:
        return wiring.draws_rows(self.recipe, wiring.stream_named(self.recipe, stream))

    def _part(self, name: str, place: str, *kinds: str) -> Spec:
        fitting = {n: s for n, s in self.specs.items() if not kinds or s.kind in kinds}
        if name not in fitting:
            what = " or ".join(kinds) or "part"
            refuse(place, f"the recipe has no {what} '{name}'. {did_you_mean(name, fitting)}")
        return fitting[name]

    def _feed(self, spec: Spec, stream: str, place: str) -> None:
        """Checks that `stream` holds what the part at `place` needs."""
        needs = spec.needs() & {"images", "labels"}
        _require(spec, self._holds(stream, place, "labels" in needs), stream, place)

    def _holds(
        self, name: str, place: str, labels_read: bool, children: tuple[str, ...] = ()
    ) -> set[str]:
        """What a batch of the stream holds: "images" or "features", and maybe "labels"."""
        if name in children:
            refuse(f"streams.{name}", "it is made from itself. Give it another origin.")
        stream = wiring.stream_named(self.recipe, name)
        self.usage.streams.add(name)
        own_place = f"streams.{name}"
        origin_place = place if stream.draw == [name] else own_place
        through = [self._part(n, own_place, "transform", "sampler") for n in stream.through]
        self.usage.parts.update(stream.through)

        inherits = (labels_read and not stream.labels) or any(
            "labels" in t.needs() for t in through
        )
        origins = [self._origin(origin, origin_place) for origin in stream.draw]
        origins += [self._holds(n, own_place, inherits, (*children, name)) for n in stream.inputs]
        holds = set.intersection(*origins)
        if not holds & {"images", "features"}:
            refuse(own_place, "it mixes images with features. Give each a stream of its own.")
        chooses_rows = len(stream.draw) > 1 or stream.balanced or stream.domains != "all"
        if chooses_rows and not self._has_rows(name):
            refuse(own_place, "a sampler has no rows to pool or choose from. Draw from it alone.")
        domains = {each for origin in stream.draw for each in self.episode.sets.get(origin, ())}
        from_sets = self.episode.sets.keys() >= set(stream.draw)
        if stream.domains == "others" and from_sets and len(domains) < 2:
            refuse(
                f"{own_place}.domains", "'others' needs several domains. Give more, or use 'all'."
            )
        if stream.balanced and "labels" not in holds:
            refuse(f"{own_place}.balanced", "its labels are hidden. Set it to false.")

        for transform in through:
            _require(transform, holds, name, f"{own_place}.through")
            if "features" in transform.gives():
                holds = holds - {"images"} | {"features"}
        if stream.labels:
            labeler = self._part(stream.labels, f"{own_place}.labels", "pseudo_labeler")
            _require(labeler, holds, name, f"{own_place}.labels")
            holds.add("labels")
            if labels_read or stream.skip_unlabelled:
                self.usage.parts.add(stream.labels)
        if stream.skip_unlabelled and "labels" not in holds:
            refuse(f"{own_place}.skip_unlabelled", "the stream has no labels. Set it to false.")
        return holds

    def _origin(self, name: str, place: str) -> set[str]:
        if name in self.episode.sets:
            return {"images", "labels"} if SET_IS_LABELLED[name] else {"images"}
        if name in SET_IS_LABELLED:
            refuse(
                place,
                f"scenario '{self.recipe.scenario}' hides '{name}' from a {self.episode.kind} "
                "episode. Choose another scenario, or other `episodes` for the stage.",
            )
        served = [n for n, spec in self.recipe.parts.items() if spec.kind in ("memory", "sampler")]
        if name not in served:
            known = [*self.episode.sets, *self.recipe.streams, *served]
            remedy = did_you_mean(name, set(known) - {name})
            refuse(place, f"there is no stream, set, memory or sampler '{name}'. {remedy}")
        self.usage.parts.add(name)
        return set(self.specs[name].gives())


def _require(spec: Spec, holds: Collection[str], stream: str, place: str) -> None:
    if "labels" in spec.needs() and "labels" not in holds:
        refuse(
            place,
            f"'{spec.use}' needs labels, and '{stream}' shows none. "
            f"Name a pseudo-labeler in streams.{stream}.labels.",
        )
    if "images" in spec.needs() and "images" not in holds:
        refuse(place, f"'{spec.use}' needs images, and '{stream}' holds features. Use another.")
