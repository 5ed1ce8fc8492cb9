"""Episodes in order, each with its stages, and the scores after them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

from shiftkit.data.domains import RunData
from shiftkit.data.sampling import cut_into_chunks
from shiftkit.engine.loop import StageRun
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.continual import bytes_kept, summarise
from shiftkit.evaluation.scoreboard import Scoreboard
from shiftkit.progress import Progress
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.scenario import SCENARIOS, Episode
from shiftkit.recipe.schedule import evenly_spaced
from shiftkit.runs.journal import Journal

# One episode, as each model has it.
Episodes = Sequence[Episode]


class Training:
    """Takes the models through each stage together, so that they can be scored as one after it."""

    def __init__(
        self,
        plan: Plan,
        data: RunData,
        classifier: Classifier,
        journal: Journal,
        progress: Progress,
    ) -> None:
        self.plan, self.recipe, self.data = plan, plan.recipe, data
        self.journal, self.progress = journal, progress
        self.models = classifier.models
        self.scenario = SCENARIOS[plan.recipe.scenario]
        earlier = plan.earlier.scores if plan.earlier and not plan.adapts_earlier else []
        self.scoreboard = Scoreboard(classifier, data, earlier)
        # One pool for one set, so that passes over it are shared between stages.
        self.visible = cache(data.visible)
        self.chunks = cache(cut_into_chunks)
        self.unscored_seconds = 0.0

    def run(self) -> dict[str, Any]:
        """Returns the metrics."""
        sizes = {number: len(each.pool) for number, each in self.data.domains["target"].items()}
        by_member = [self.plan.episodes(member, sizes) for member in range(len(self.models))]
        if self.plan.adapts_earlier:
            self._score("start", Episode(0, "source", {"source": ()}), self.progress)
        for _, group in groupby(zip(*by_member, strict=True), key=lambda each: each[0].sets):
            if len(chunks := list(group)) > 1:
                self._run_chunks(chunks)
            else:
                self._run_whole(chunks[0])

        if not by_member[0]:
            self._score("none", Episode(0, "target", {"target": tuple(sizes)}), self.progress)

        metrics = {"metric": self.recipe.metric} | self.scoreboard.metrics()
        if caveats := self.recipe.model.caveats():
            metrics["caveats"] = caveats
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
        started = time.perf_counter()
        for member, (model, episode) in enumerate(zip(self.models, episodes, strict=True)):
            sets = {key: self.visible(key, n, model.classes) for key, n in episode.sets.items()}
            if episode.chunks > 1:
                whole, (domain,) = sets["target"], episode.sets["target"]
                chunks = self.chunks(len(whole), episode.chunks, self.recipe.seed, domain)
                sets["target"] = whole.subset(chunks[episode.chunk - 1].to(model.device))
            validation = None
            if self.data.domains["validation"] and "source" in sets:
                validation = self.visible("validation", episode.sets["source"], model.classes)
            log = partial(self.journal.write, episode=episode.number, stage=name, member=member)
            StageRun(self.recipe, name, episode, model, sets, validation, member, log).run(progress)
        self.unscored_seconds += time.perf_counter() - started

    def _score(self, stage: str, episode: Episode, progress: Progress) -> None:
        seconds, self.unscored_seconds = round(self.unscored_seconds, 2), 0.0
        about = {"episode": episode.number, "stage": stage, "seconds": seconds}
        self.journal.write("score", **self.scoreboard.record(about, episode, progress))
