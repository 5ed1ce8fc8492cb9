"""Refusing to carry on a run whose recipe or images are no longer the same."""

import json
from collections.abc import Mapping
from typing import Any

from shiftkit.data.domains import RunData
from shiftkit.errors import refuse
from shiftkit.recipe.earlier import differences
from shiftkit.recipe.files import read_toml
from shiftkit.recipe.schema import Recipe
from shiftkit.runs.folder import RunFolder

REMEDY = "Undo the change, or start again with --overwrite in place of --resume."
MAY_CHANGE = ("description", "device", "from")


def describe_data(data: RunData) -> dict[str, list[str]]:
    return {key: data.digests(key, list(group)) for key, group in data.domains.items() if group}


def require_same_recipe(folder: RunFolder, recipe: Recipe) -> None:
    # Images may have moved. They are compared by their pixels and labels.
    sets = [f"data.{key}" for key in ("source", "target", "test", "labelled_target", "validation")]
    sets.append("data.source_sample")
    for place, here, there in differences(recipe.to_tables(), read_toml(folder.recipe)):
        if place not in (*MAY_CHANGE, *sets):
            refuse(place, f"it is {here} now, and was {there} in {folder.path}. {REMEDY}")


def require_same_data(folder: RunFolder, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    for key in then["data"] | now["data"]:
        if then["data"].get(key) != now["data"].get(key):
            refuse(f"data.{key}", f"its images or labels are not those of {folder.path}. {REMEDY}")
    for key, what in (("from", "--from"), ("frozen", "model.backbone")):
        if then.get(key) != now.get(key):
            refuse(what, f"its weights are not those that {folder.path} began with. {REMEDY}")
    # A checkpoint's weights do not say how it was described, nor a site's which others there are.
    for key in ("classes", "preprocessing", "sites"):
        if json.dumps(then.get(key)) != json.dumps(now.get(key)):
            refuse(key, f"it differs from what {folder.path} began with. {REMEDY}")
