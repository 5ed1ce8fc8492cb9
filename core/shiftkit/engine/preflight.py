"""Refusals that need torch or the images, made before the run folder is touched."""

from shiftkit.data.domains import RunData
from shiftkit.engine.model import Model
from shiftkit.errors import ShiftkitError
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.wiring import learning_rates


def check_implementations(recipe: Recipe) -> None:
    implementations = {name: spec.load_class() for name, spec in recipe.specs().items()}
    for stage_name, stage in recipe.stages.items():
        for name in stage.fit:
            if not implementations[name].defines("fit"):
                raise ShiftkitError(
                    f"stages.{stage_name}.fit.{name}: this part has nothing to fit. Remove the key."
                )


def check_trainable(recipe: Recipe, model: Model) -> None:
    for stage in recipe.stages:
        for name in learning_rates(recipe, stage):
            part = model.parts[name]
            if not part.trainable() and not part.defines("begin_episode"):
                key = name.rpartition("/")[2]
                raise ShiftkitError(f"stages.{stage}.train.{key}: it has no parameters. Remove it.")


def check_set_sizes(plan: Plan, data: RunData) -> None:
    for episode in (each for n in range(len(plan.members())) for each in plan.episodes(n)):
        for key, numbers in episode.sets.items():
            if sum(len(data.domains[key][number].pool) for number in numbers) < 2:
                raise ShiftkitError(f"data.{key}: one image is too few to learn from. Add more.")
