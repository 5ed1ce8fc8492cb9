"""A run from start to finish: data, models, each episode's stages, scores, the folder."""

import time
from functools import cache, partial

from shiftkit.data.domains import RunData, describe_unreadable, load_data
from shiftkit.data.pool import Pool
from shiftkit.data.survey import Survey
from shiftkit.discovery.catalog import Catalog
from shiftkit.engine.device import choose_device, choose_precision, tuned_and_repeatable
from shiftkit.engine.loop import StageRun
from shiftkit.engine.model import Model, settle_preprocessing
from shiftkit.errors import ShiftkitError, some_of
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.scoreboard import Scoreboard
from shiftkit.progress import Progress
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.wiring import learning_rates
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
    # Whatever can be refused is refused before the folder is touched, and if possible before
    # any weights are read.
    recipe = plan.recipe
    device = choose_device(recipe.device)
    precision = choose_precision(recipe.precision, device)
    _check_implementations(recipe)
    with tuned_and_repeatable(device):
        preprocessing = settle_preprocessing(recipe)
        data = load_data(recipe, survey, preprocessing, device, progress)
        _check_set_sizes(plan, data)
        if data.unreadable:
            progress.say(describe_unreadable(data.unreadable))
        for target in survey.listings["target"]:
            if any(target.labels) and (reason := target.why_unscorable(data.classes)):
                progress.say(reason)
        models = [
            Model(
                recipe,
                data.classes_of(sources),
                preprocessing,
                device,
                precision=precision,
                member=n,
            )
            for n, sources in enumerate(plan.members())
        ]
        _check_trainable(recipe, models[0])
        classifier = Classifier(models, data.classes, recipe.model.reject_label())
        scoreboard = Scoreboard(classifier, data)

        manifest = describe_run(plan, classifier, catalog)
        progress.say(
            f"{plan.name}, on {device} in {precision}. "
            f"{len(data.classes)} classes: {some_of(data.classes, 10)}"
        )
        with folder.writing(manifest, recipe.to_toml(), overwrite):
            journal = Journal(folder, catalog)
            journal.write("start", recipe=plan.name, device=str(device), precision=precision)
            _run_episodes(plan, data, models, scoreboard, journal, progress)
            save(folder, manifest, models, scoreboard.metrics() | {"unreadable": data.unreadable})
        journal.write("finish")
    return Run(folder, classifier)


def _run_episodes(
    plan: Plan,
    data: RunData,
    models: list[Model],
    scoreboard: Scoreboard,
    journal: Journal,
    progress: Progress,
) -> None:
    # One pool for one set, so that passes over it are shared between stages.
    visible = cache(data.visible)
    for episodes in zip(*map(plan.episodes, range(len(models))), strict=True):
        for member, (model, episode) in enumerate(zip(models, episodes, strict=True)):
            for name, part in model.parts.items():
                reseed(plan.recipe.seed, member, episode.number, name, "begin")
                part.begin_episode(episode)
            model.changed([n for n, part in model.parts.items() if part.defines("begin_episode")])

        for stage in plan.stages(episodes[0]):
            where = {"episode": episodes[0].number, "stage": stage}
            started = time.perf_counter()
            for member, (model, episode) in enumerate(zip(models, episodes, strict=True)):
                sets = {
                    key: visible(key, each, model.classes) for key, each in episode.sets.items()
                }
                validation: Pool | None = None
                if data.domains["validation"] and "source" in sets:
                    validation = visible("validation", episode.sets["source"], model.classes)
                log = partial(journal.write, **where, member=member)
                StageRun(plan.recipe, stage, episode, model, sets, validation, member, log).run(
                    progress
                )
            seconds = round(time.perf_counter() - started, 2)
            journal.write("score", **scoreboard.record(where | {"seconds": seconds}, progress))


def _check_implementations(recipe: Recipe) -> None:
    implementations = {name: spec.load_class() for name, spec in recipe.specs().items()}
    for stage_name, stage in recipe.stages.items():
        for name in stage.fit:
            if not implementations[name].defines("fit"):
                raise ShiftkitError(
                    f"stages.{stage_name}.fit.{name}: this part has nothing to fit. Remove the key."
                )


def _check_trainable(recipe: Recipe, model: Model) -> None:
    for stage in recipe.stages:
        for name in learning_rates(recipe, stage):
            part = model.parts[name]
            if not part.trainable() and not part.defines("begin_episode"):
                key = name.rpartition("/")[2]
                raise ShiftkitError(f"stages.{stage}.train.{key}: it has no parameters. Remove it.")


def _check_set_sizes(plan: Plan, data: RunData) -> None:
    for episode in (each for n in range(len(plan.members())) for each in plan.episodes(n)):
        for key, numbers in episode.sets.items():
            if sum(len(data.domains[key][number].pool) for number in numbers) < 2:
                raise ShiftkitError(f"data.{key}: one image is too few to learn from. Add more.")
