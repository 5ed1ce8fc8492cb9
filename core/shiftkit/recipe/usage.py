"""Finding the parts and streams of a recipe that no stage reads or fits."""

from shiftkit.errors import refuse
from shiftkit.recipe import wiring
from shiftkit.recipe.schema import Recipe


def place_of(recipe: Recipe, part: str) -> str:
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
        # A text prompt counts only if a part reads it.
        texts = recipe.model.prompts.keys() - recipe.model.image_prompts().keys()
        self.parts = recipe.model.specs().keys() - texts
        self.fitted: set[str] = set()

    def refuse_unused(self) -> None:
        recipe, specs = self.recipe, self.recipe.specs()
        read = wiring.with_parts_read(recipe, self.parts)
        unread = [name for name in (*recipe.model.prompts, *recipe.parts) if name not in read]
        places = [place_of(recipe, name) for name in unread]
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
                    place_of(recipe, name),
                    f"'{specs[name].use}' must be fitted. Name it in a stage's `fit` table.",
                )
