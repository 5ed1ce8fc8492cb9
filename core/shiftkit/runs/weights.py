"""A run's weights: those that it trained are in its folder, and frozen hub weights are named."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from safetensors.torch import load_file

from shiftkit.engine.model import Model
from shiftkit.errors import ShiftkitError
from shiftkit.recipe import wiring
from shiftkit.recipe.schema import Recipe
from shiftkit.runs.fingerprint import file_hash
from shiftkit.runs.folder import RunFolder
from shiftkit.runs.tensors import under, write_tensors


def frozen_hub_weights(model: Model) -> dict[str, dict[str, str]]:
    """The name and hash of the weights of each part that the run will leave as the hub has it."""
    changing = wiring.parts_changed(model.recipe)
    return {
        name: {"name": part.pretrained.name, "sha256": file_hash(part.pretrained.file)}
        for name, part in model.parts.items()
        if part.pretrained and part.pretrained.on_hub and name not in changing
    }


def write_weights(folder: RunFolder, models: Sequence[Model], frozen: Collection[str]) -> None:
    state = {
        f"{member}.{key}": tensor
        for member, model in enumerate(models)
        for key, tensor in model.state([name for name in model.parts if name not in frozen]).items()
    }
    write_tensors(folder.weights, state)


def read_models(
    folder: RunFolder,
    manifest: Mapping[str, Any],
    recipe: Recipe,
    build: Callable[..., Model],
    only: Collection[str] | None = None,
) -> list[Model]:
    """The run's models, each made by `build(classes, member=, restored=)` and then loaded.

    If `only` names some parts, the rest start afresh.
    """
    wanted = recipe.specs() if only is None else only
    if file_hash(folder.weights) != manifest["sha256"][folder.weights.name]:
        raise ShiftkitError(f"{folder.weights} is not the file that the run wrote. Copy it again.")
    state, frozen, models = load_file(folder.weights), manifest.get("frozen", {}), []
    for number, member in enumerate(manifest["members"]):
        own = under(f"{number}.", state)
        # A loss that the run did not have starts afresh.
        restored = [
            name
            for name in wanted
            if name not in frozen and ("/" not in name or under(f"{name}.", own))
        ]
        model = build(tuple(member["classes"]), member=number, restored=restored)
        for name in frozen.keys() & model.parts.keys() & set(wanted):
            _require_the_same(model.parts[name].pretrained, frozen[name], folder)
        try:
            model.load(own, [name for name in restored if name in model.parts])
        except RuntimeError as error:
            raise ShiftkitError(
                f"{folder.recipe} does not describe the saved weights. Undo any edit to it, or "
                f"install the versions in {folder.manifest.name}."
            ) from error
        models.append(model)
    return models


def _require_the_same(found: Any, wanted: Mapping[str, str], folder: RunFolder) -> None:
    if not found or file_hash(found.file) != wanted["sha256"]:
        raise ShiftkitError(
            f"{folder.path} was trained on the weights {wanted['name']} with the SHA-256 "
            f"{wanted['sha256']}, and those found now differ. Name a file of the right ones as "
            f"that part's `weights` in {folder.recipe}."
        )
