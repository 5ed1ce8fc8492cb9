"""A run from start to finish: data, models, training, the folder."""

from functools import partial

from shiftkit.data.domains import RunData, describe_unreadable, load_data
from shiftkit.data.survey import Survey
from shiftkit.discovery.catalog import Catalog
from shiftkit.engine import preflight
from shiftkit.engine.device import choose_device, choose_precision, tuned_and_repeatable
from shiftkit.engine.model import Model, settle_preprocessing
from shiftkit.engine.training import Training
from shiftkit.errors import some_of
from shiftkit.evaluation.classifier import Classifier
from shiftkit.progress import Progress
from shiftkit.recipe.plan import Plan
from shiftkit.runs.folder import RunFolder
from shiftkit.runs.journal import Journal
from shiftkit.runs.stored import Run, describe_run, preprocessing_of, save
from shiftkit.runs.weights import read_models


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
        earlier = plan.earlier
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
        if earlier:
            models = read_models(earlier.folder, earlier.manifest, recipe, build, plan.inherited())
            for model in models if plan.adapts_earlier else ():
                model.finished = set(plan.inherited())
        else:
            models = [build(data.known_by(each), member=n) for n, each in enumerate(plan.members())]
        preflight.check_trainable(plan, models[0])
        classifier = Classifier(models, data.classes, recipe.model.reject_label())
        manifest = describe_run(plan, classifier, catalog)
        manifest |= {"tasks": data.tasks} if data.tasks else {}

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
