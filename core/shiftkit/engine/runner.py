"""A run from start to finish: data, models, training, the folder."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shiftkit.data.domains import RunData, describe_unreadable, load_data
from shiftkit.data.survey import Survey
from shiftkit.discovery.catalog import Catalog
from shiftkit.engine import preflight, resuming
from shiftkit.engine.checkpoints import Checkpoints
from shiftkit.engine.device import (
    choose_device,
    choose_precision,
    memory_advice,
    tuned_and_repeatable,
)
from shiftkit.engine.model import Model, settle_preprocessing
from shiftkit.engine.ranks import Ranks
from shiftkit.engine.shared import SharedStages
from shiftkit.engine.training import Training
from shiftkit.errors import refuse, some_of
from shiftkit.evaluation.classifier import Classifier
from shiftkit.progress import Progress
from shiftkit.recipe.plan import Plan
from shiftkit.runs.folder import ORIGINAL, RunFolder, write_json
from shiftkit.runs.journal import Journal
from shiftkit.runs.outputs import write_outputs
from shiftkit.runs.sites import Sites, gather_sites
from shiftkit.runs.stored import Run, describe_run, preprocessing_of, read_classifier, restore, save
from shiftkit.runs.weights import read_models
from shiftkit.runs.writing import writing


@dataclass(frozen=True)
class Destination:
    folder: RunFolder
    overwrite: bool = False
    resume: bool = False
    # Where source stages are kept for other runs.
    shared: Path | None = None


def execute(
    plan: Plan, survey: Survey, to: Destination, catalog: Catalog, progress: Progress
) -> Run:
    recipe, earlier = plan.recipe, plan.earlier
    ranks, device = Ranks.join(choose_device(recipe.device))
    if to.shared and ranks.count > 1:
        refuse("--shared", "a run under torchrun trains all of its stages. Remove it.")
    precision = choose_precision(recipe.precision, device)
    begun = to.folder.draft(to.overwrite)
    if then := begun.find_manifest() if to.resume and begun.recipe.exists() else None:
        resuming.require_same_recipe(begun, recipe)
        precision = then["precision"]
    preflight.check_implementations(recipe)
    with tuned_and_repeatable(device), memory_advice("data.image_size"):
        # Images come before weights, so that a fault in them costs no download.
        preprocessing = (
            preprocessing_of(earlier.manifest) if earlier else settle_preprocessing(recipe)
        )
        data = load_data(plan, survey, preprocessing, device, progress)
        preflight.check_set_sizes(plan, data)
        progress.say(f"{plan.name}, on {device} in {precision}")
        _mention_data(data, progress)

        build = partial(
            Model, recipe, preprocessing=preprocessing, device=device, precision=precision
        )
        models = _models(plan, data, build)
        preflight.check_trainable(plan, models[0])
        own = Classifier(models, data.classes, recipe.model.reject_label())
        open_site = partial(read_classifier, catalog=catalog, device=str(device))
        sites = gather_sites(plan, data, own, open_site)
        sites.check_free(to.folder)
        manifest = describe_run(plan, own, catalog) | {"data": resuming.describe_data(data)}
        manifest |= sites.listed() | ({"tasks": data.tasks} if data.tasks else {})
        manifest |= {"from": earlier.manifest["sha256"]} if earlier else {}
        finished_already = "sha256" in (then or ())
        if then:
            if earlier and finished_already and begun.holds(earlier.folder):
                then["from"] = manifest["from"]  # it has replaced the run that it began with
            resuming.require_same_data(begun, then, manifest)
        ranks.wait()
        if ranks.number == 0:
            _train_into(to, plan, data, sites, manifest, catalog, ranks, progress)
        elif not finished_already:
            checkpoints = Checkpoints(begun.checkpoint, to.resume, ranks, progress)
            _train_alongside(plan, data, sites.classifier, manifest, checkpoints)
        ranks.wait()
    if finished_already:
        return restore(to.folder, to.folder.read_manifest(), catalog, str(device))
    return Run(to.folder, sites.classifier)


def _train_into(
    to: Destination,
    plan: Plan,
    data: RunData,
    sites: Sites,
    manifest: dict[str, Any],
    catalog: Catalog,
    ranks: Ranks,
    progress: Progress,
) -> None:
    with ExitStack() as signals:
        with writing(to.folder, to.overwrite, to.resume) as folder:
            journal = Journal(folder, catalog)
            if not folder.is_finished():
                write_json(folder.manifest, manifest)
                folder.write_recipe(plan.recipe.to_toml())
                checkpoints = Checkpoints(folder.checkpoint, to.resume, ranks, progress)
                signals.enter_context(checkpoints.holding_signals())
                journal.resume(checkpoints.pending)
                about = {key: manifest[key] for key in ("recipe", "device", "precision")}
                journal.write("resume" if checkpoints.pending else "start", **about)

                shared = SharedStages(to.shared, plan, data) if to.shared else None
                classifier, frozen = sites.classifier, manifest["frozen"].keys()
                training = Training(
                    plan, data, classifier, journal, progress, checkpoints, frozen, shared
                )
                metrics = training.run() | sites.describe() | {"unreadable": data.unreadable}
                journal.samples = training.scoreboard.samples()
                write_outputs(folder, classifier.models)
                sites.write(folder)
                if sites.original and sites.original.path == Path(plan.recipe.earlier or ""):
                    kept = plan.recipe.model_copy(update={"earlier": ORIGINAL})
                    folder.write_recipe(kept.to_toml())
                save(folder, manifest, classifier.models, metrics)
        journal.finish(to.folder)


def _train_alongside(
    plan: Plan,
    data: RunData,
    classifier: Classifier,
    manifest: dict[str, Any],
    checkpoints: Checkpoints,
) -> None:
    """What the other ranks do: the same steps, with nothing kept."""
    with TemporaryDirectory() as scratch, checkpoints.holding_signals():
        journal, frozen = Journal(RunFolder(Path(scratch)), Catalog()), manifest["frozen"].keys()
        Training(plan, data, classifier, journal, Progress(False), checkpoints, frozen, None).run()


def _models(plan: Plan, data: RunData, build: Callable[..., Model]) -> list[Model]:
    if not (earlier := plan.earlier):
        return [build(data.known_by(each), member=n) for n, each in enumerate(plan.members())]
    models = read_models(earlier.folder, earlier.manifest, plan.recipe, build, plan.inherited())
    for model in models if plan.adapts_earlier else ():
        model.finished = set(plan.inherited())
    return models


def _mention_data(data: RunData, progress: Progress) -> None:
    if data.unreadable:
        progress.say(describe_unreadable(data.unreadable))
    if data.classes:
        progress.say(f"{len(data.classes)} classes: {some_of(data.classes, 10)}")
    if data.survey.left_out:
        progress.say(
            f"{data.survey.left_out} test images are of no task's class, and are not scored"
        )
    for labelled in data.domains["labelled_target"].values():
        classes = len(set(labelled.listing.label_numbers(data.classes)))
        count = f"{len(labelled.pool)} target images of {classes} classes"
        progress.say(f"{count} are trained on with their labels, and are not scored")
    for target in data.domains["target"].values():
        if any(target.listing.labels) and (reason := target.listing.why_unscorable(data.classes)):
            progress.say(reason)
