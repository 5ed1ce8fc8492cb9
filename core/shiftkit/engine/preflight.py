"""Refusals that need torch or the images, made before the run folder is touched."""

from shiftkit.data.domains import RunData
from shiftkit.engine.model import Model
from shiftkit.engine.optimizer import trained_parameters
from shiftkit.errors import ShiftkitError, refuse
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.usage import place_of
from shiftkit.recipe.wiring import learning_rates, parts_changed

MUST_LEARN = ("loss", "alignment", "sampler", "prompt", "router", "neck", "head")


def check_implementations(recipe: Recipe) -> None:
    implementations = {name: spec.load_class() for name, spec in recipe.specs().items()}
    _check_architecture(recipe)
    for stage_name, stage in recipe.stages.items():
        for name in stage.fit:
            if not implementations[name].defines("fit"):
                raise ShiftkitError(
                    f"stages.{stage_name}.fit.{name}: this part has nothing to fit. Remove the key."
                )


def _check_architecture(recipe: Recipe) -> None:
    backbone = recipe.model.backbone
    needs = [(name, need) for name, spec in recipe.model.specs().items() for need in spec.needs()]
    if backbone is None or not needs:
        return
    takes, called = backbone.load_class().takes(backbone), getattr(backbone, "name", backbone.use)
    for name, need in needs:
        if need not in takes:
            refuse(
                place_of(recipe, name),
                f"it needs a backbone that takes {need}, and '{called}' does not. "
                "Choose a plain vision transformer.",
            )


def check_trainable(plan: Plan, model: Model) -> None:
    recipe = plan.recipe
    for stage_name, stage in recipe.stages.items():
        place = f"stages.{stage_name}"
        if stage.renormalise and not model.batch_norms:
            refuse(f"{place}.renormalise", "the model has no BatchNorm. Choose one that has.")
        if stage.freeze_share and not model.cut_after(stage.freeze_share):
            refuse(f"{place}.freeze_share", "this backbone is no chain of blocks. Set it to false.")
        trained = {name: model.parts[name] for name in learning_rates(recipe, stage_name)}
        idle = [
            name.rpartition("/")[2]
            for name, part in trained.items()
            if not trained_parameters(part, stage) and not part.defines("begin_episode")
        ]
        if idle and not stage.normalisers_only:
            refuse(f"{place}.train.{idle[0]}", "it has no parameters. Remove it.")
        if idle and len(idle) == len(trained):
            refuse(f"{place}.normalisers_only", "what trains has none. Choose a model that has.")

    changed = parts_changed(recipe) | model.finished
    for name, spec in recipe.specs().items():
        part = model.parts[name]
        if (
            spec.kind in MUST_LEARN
            and part.trainable()
            and not (name in changed or part.pretrained)
        ):
            refuse(
                place_of(recipe, name),
                f"'{spec.use}' has weights that would stay random. Give "
                f"{name.rpartition('/')[2]} a learning rate in a stage's `train`.",
            )


def check_set_sizes(plan: Plan, data: RunData) -> None:
    streams = plan.recipe.streams.values()
    drawn_apart = {key for stream in streams if stream.domains != "all" for key in stream.draw}
    for episode in (each for n in range(len(plan.members())) for each in plan.episodes(n)):
        for key, numbers in episode.sets.items():
            sizes = [len(data.domains[key][number].pool) for number in numbers]
            if (min(sizes) if key in drawn_apart else sum(sizes)) < 2 and key != "labelled_target":
                raise ShiftkitError(f"data.{key}: one image is too few to learn from. Add more.")
