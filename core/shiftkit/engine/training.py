"""Episodes in order, each with its stages, and the scores after them."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

from shiftkit.data.domains import RunData
from shiftkit.data.sampling import cut_into_chunks
from shiftkit.engine.checkpoints import Checkpoints
from shiftkit.engine.device import memory_advice
from shiftkit.engine.loop import StageRun
from shiftkit.engine.model import Model
from shiftkit.engine.ranks import Ranks
from shiftkit.engine.shared import SharedStages
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.continual import bytes_kept, summarise
from shiftkit.evaluation.scoreboard import Scoreboard
from shiftkit.progress import Progress
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.scenario import SCENARIOS, Episode
from shiftkit.recipe.schedule import evenly_spaced
from shiftkit.runs.journal import Journal
from shiftkit.runs.tensors import Snapshot

# One episode, as each model has it.
Episodes = Sequence[Episode]
ORACLE = "The run's scores are oracle scores: keep_best chose its weights by the scored labels."


class Training:
    """Takes the models through each stage together, so that they can be scored as one after it."""

    def __init__(
        self,
        plan: Plan,
        data: RunData,
        classifier: Classifier,
        journal: Journal,
        progress: Progress,
        checkpoints: Checkpoints,
        frozen: Collection[str],
        shared: SharedStages | None,
    ) -> None:
        """The `frozen` parts stay as the hub has them, so a checkpoint leaves them out."""
        self.checkpoints, self.frozen, self.shared = checkpoints, frozen, shared
        self.plan, self.recipe, self.data = plan, plan.recipe, data
        self.journal, self.progress = journal, progress
        self.models = classifier.models
        self.scenario = SCENARIOS[plan.recipe.scenario]
        earlier = plan.earlier.scores if plan.earlier and not plan.adapts_earlier else []
        self.scoreboard = Scoreboard(classifier, data, earlier)
        # One pool for one set, so that passes over it are shared between stages.
        self.visible = cache(data.visible)
        self.chunks = cache(cut_into_chunks)
        self.unscored_since = time.perf_counter()

    def run(self) -> dict[str, Any]:
        """Returns the metrics."""
        sizes = {number: len(each.pool) for number, each in self.data.domains["target"].items()}
        by_member = [self.plan.episodes(member, sizes) for member in range(len(self.models))]
        for model in self.models:
            model.ranks = self.checkpoints.ranks
        if self.plan.adapts_earlier:
            self._score("start", Episode(0, "source", {"source": ()}), self.progress)
        for _, group in groupby(zip(*by_member, strict=True), key=lambda each: each[0].sets):
            if len(chunks := list(group)) > 1:
                self._run_chunks(chunks)
            else:
                self._run_whole(chunks[0])

        if not by_member[0]:
            self._score("none", Episode(0, "target", {"target": tuple(sizes)}), self.progress)

        for model in self.models:
            model.ranks = Ranks()

        metrics = {"metric": self.recipe.metric} | self.scoreboard.metrics()
        caveats = self.recipe.model.caveats()
        if self.data.validates_on_scored():
            metrics["validation_is_scored"] = True
            if any(stage.keep_best for stage in self.recipe.stages.values()):
                metrics["oracle"] = True
                caveats.append(ORACLE)
        if caveats:
            metrics["caveats"] = caveats
        if decisions := self.journal.events("decision"):
            metrics["decisions"] = decisions
        if self.scenario.is_continual:
            summary = summarise(self.scoreboard.stages, self.recipe.metric)
            metrics["continual"] = summary | {"memory_bytes": bytes_kept(self.models)}
        return metrics

    def _run_whole(self, episodes: Episodes) -> None:
        self._begin(episodes)
        stages = self.plan.stages(episodes[0])
        for stage in stages:
            self._run_stage(stage, episodes, self.progress)
            # Half way through a task, its router or head may not know of it yet.
            if stage == stages[-1] or self.scenario.sources != "in-turn":
                self._score(stage, episodes[0], self.progress)

    def _run_chunks(self, chunks: Sequence[Episodes]) -> None:
        """Scores only a few of them, since scoring each would cost the square of their number."""
        due = evenly_spaced(self.recipe.data.scored_chunks, len(chunks))
        quiet = Progress(shown=False)
        with self.progress.task("chunks", len(chunks)) as advance:
            for episodes in chunks:
                self._begin(episodes)
                stages = self.plan.stages(episodes[0])
                for stage in stages:
                    self._run_stage(stage, episodes, quiet)
                if stages and episodes[0].chunk in due:
                    self._score(stages[-1], episodes[0], quiet)
                advance(1)

    def _begin(self, episodes: Episodes) -> None:
        for model, episode in zip(self.models, episodes, strict=True):
            sources = episode.sets.get("source", ())
            if sources and (known := self.data.known_by(sources)) != model.classes:
                model.add_classes(known)
            present = set(self.data.classes_of(sources))
            classes = tuple(n for n, name in enumerate(model.classes) if name in present)
            model.begin_episode(replace(episode, classes=classes))

    def _run_stage(self, name: str, episodes: Episodes, progress: Progress) -> None:
        for model, episode in zip(self.models, episodes, strict=True):
            place: dict[str, Any] = {
                "episode": episode.number,
                "stage": name,
                "member": model.member,
            }
            resumed = self.checkpoints.pending
            if resumed and resumed.facts["place"] != place:
                continue
            if resumed:
                self._resume(resumed)
            else:
                self.checkpoints.offer(partial(self._snapshot, place))
            log = partial(self.journal.write, **place)
            train = partial(self._train, name, episode, model, place, resumed, progress)
            if self.shared and self.shared.covers(episode) and not resumed:
                self.shared.run(name, episode, model, log, train)
            else:
                train(log)

    def _train(
        self,
        name: str,
        episode: Episode,
        model: Model,
        place: dict[str, object],
        resumed: Snapshot | None,
        progress: Progress,
        log: Callable[..., None],
    ) -> None:
        sets = {key: self.visible(key, n, model.classes) for key, n in episode.sets.items()}
        if episode.chunks > 1:
            whole, (domain,) = sets["target"], episode.sets["target"]
            chunks = self.chunks(len(whole), episode.chunks, self.recipe.seed, domain)
            sets["target"] = whole.subset(chunks[episode.chunk - 1].to(model.device))
        validation = None
        if self.data.domains["validation"] and "source" in sets:
            validation = self.visible("validation", episode.sets["source"], model.classes)
        stage = StageRun(self.recipe, name, episode, model, sets, validation, model.member, log)
        stage.resumed = resumed if resumed and "steps" in resumed.facts else None
        stage.after_step = partial(self.checkpoints.offer, partial(self._snapshot, place, stage))
        try:
            with memory_advice(f"stages.{name}.batch_size or data.image_size"):
                stage.run(progress)
        finally:
            del stage.after_step  # or the cycle would keep the optimiser's state alive

    def _snapshot(self, place: dict[str, object], stage: StageRun | None = None) -> Snapshot:
        snapshot = Snapshot({"place": place, "seconds": time.perf_counter() - self.unscored_since})
        for model in self.models:
            snapshot.put(f"model {model.member}", model.state(model.parts.keys() - self.frozen))
        self.scoreboard.save(snapshot)
        self.journal.save(snapshot)
        if stage:
            stage.save(snapshot)
        return snapshot

    def _resume(self, snapshot: Snapshot) -> None:
        self.checkpoints.pending = None
        self.unscored_since = time.perf_counter() - snapshot.facts["seconds"]
        for model in self.models:
            model.load(snapshot.group(f"model {model.member}"), model.parts.keys() - self.frozen)
        self.scoreboard.resume(snapshot)

    def _score(self, stage: str, episode: Episode, progress: Progress) -> None:
        if self.checkpoints.pending:
            return
        seconds = round(time.perf_counter() - self.unscored_since, 2)
        about = {"episode": episode.number, "stage": stage, "seconds": seconds}
        self.journal.write("score", **self.scoreboard.record(about, episode, progress))
        self.unscored_since = time.perf_counter()
