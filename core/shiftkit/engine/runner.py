"""A run from start to finish: data, models, each episode's stages, scores, the folder."""

import time
from functools import cache, partial
from typing import Any

from shiftkit.data.domains import RunData, describe_unreadable, load_data
from shiftkit.data.survey import Survey
from shiftkit.discovery.catalog import Catalog
from shiftkit.engine import preflight
from shiftkit.engine.device import choose_device, choose_precision, tuned_and_repeatable
from shiftkit.engine.loop import StageRun
from shiftkit.engine.model import Model, settle_preprocessing
from shiftkit.errors import some_of
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.scoreboard import Scoreboard
from shiftkit.parts import Episode
from shiftkit.progress import Progress
from shiftkit.recipe.plan import Plan
from shiftkit.runs.folder import RunFolder
from shiftkit.runs.journal import Journal
from shiftkit.runs.stored import Run, describe_run, save
from shiftkit.seeds import reseed


def execute(
    plan: Plan,
    survey: Survey,
    folder: RunFolder,
    overwrite: bool,
    catalog: Catalog,
    progress: Progress,
) -> Run:
    recipe = plan.recipe
    device = choose_device(recipe.device)
    precision = choose_precision(recipe.precision, device)
    preflight.check_implementations(recipe)
    with tuned_and_repeatable(device):
        # Images come before weights, so that a fault in them costs no download.
        preprocessing = settle_preprocessing(recipe)
        data = load_data(recipe, survey, preprocessing, device, progress)
        preflight.check_set_sizes(plan, data)
        progress.say(f"{plan.name}, on {device} in {precision}")
        _mention_data(data, progress)

        build = partial(
            Model, recipe, preprocessing=preprocessing, device=device, precision=precision
        )
        models = [build(data.classes_of(each), member=n) for n, each in enumerate(plan.members())]
        preflight.check_trainable(recipe, models[0])
        classifier = Classifier(models, data.classes, recipe.model.reject_label())
        manifest = describe_run(plan, classifier, catalog)

        with folder.writing(manifest, recipe.to_toml(), overwrite):
            journal = Journal(folder, catalog)
            journal.write("start", recipe=plan.name, device=str(device), precision=precision)
            metrics = Training(plan, data, classifier, journal, progress).run()
            save(folder, manifest, models, metrics | {"unreadable": data.unreadable})
        journal.write("finish")
    return Run(folder, classifier)


def _mention_data(data: RunData, progress: Progress) -> None:
    if data.unreadable:
        progress.say(describe_unreadable(data.unreadable))
    if data.classes:
        progress.say(f"{len(data.classes)} classes: {some_of(data.classes, 10)}")
    for target in data.domains["target"].values():
        if any(target.listing.labels) and (reason := target.listing.why_unscorable(data.classes)):
            progress.say(reason)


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
        self.plan, self.journal, self.progress = plan, journal, progress
        self.models = classifier.models
        self.scoreboard = Scoreboard(classifier, data)
        self.has_validation = bool(data.domains["validation"])
        # One pool for one set, so that passes over it are shared between stages.
        self.visible = cache(data.visible)

    def run(self) -> dict[str, Any]:
        """Returns the metrics."""
        for episodes in zip(*map(self.plan.episodes, range(len(self.models))), strict=True):
            for member, episode in enumerate(episodes):
                self._begin(episode, member)
            for stage in self.plan.stages(episodes[0]):
                started = time.perf_counter()
                for member, episode in enumerate(episodes):
                    self._stage(stage, episode, member).run(self.progress)
                seconds = round(time.perf_counter() - started, 2)
                about = {"episode": episodes[0].number, "stage": stage, "seconds": seconds}
                self.journal.write("score", **self.scoreboard.record(about, self.progress))
        return self.scoreboard.metrics()

    def _begin(self, episode: Episode, member: int) -> None:
        model = self.models[member]
        for name, part in model.parts.items():
            if part.defines("begin_episode"):
                reseed(self.plan.recipe.seed, member, episode.number, name, "begin")
                part.begin_episode(episode)
                model.changed([name])

    def _stage(self, name: str, episode: Episode, member: int) -> StageRun:
        model = self.models[member]
        sets = {key: self.visible(key, each, model.classes) for key, each in episode.sets.items()}
        validation = None
        if self.has_validation and "source" in sets:
            validation = self.visible("validation", episode.sets["source"], model.classes)
        log = partial(self.journal.write, episode=episode.number, stage=name, member=member)
        return StageRun(self.plan.recipe, name, episode, model, sets, validation, member, log)
