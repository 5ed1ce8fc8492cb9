"""The verbs. Those that need torch import it when they are called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from shiftkit.data.survey import survey
from shiftkit.discovery.catalog import installed
from shiftkit.discovery.plugin import Plugin
from shiftkit.errors import ShiftkitError
from shiftkit.progress import Progress
from shiftkit.recipe.plan import SHORTHANDS, Assignments, Plan, make_plan
from shiftkit.runs import fingerprint as fingerprints
from shiftkit.runs.folder import RunFolder

if TYPE_CHECKING:
    from shiftkit.runs.stored import Run

PathLike = str | os.PathLike[str]


class Changes(TypedDict, total=False):
    """What `run` and `check` can change in a recipe. `set` is applied last."""

    source: PathLike | Sequence[PathLike] | None
    target: PathLike | Sequence[PathLike] | None
    test: PathLike | Sequence[PathLike] | None
    backbone: str | None
    image_size: int | tuple[int, int] | None
    device: str | None
    seed: int | None
    from_run: PathLike | None
    site: str | None
    source_sample: PathLike | None
    fast: bool | None
    set: Assignments


def _plan(recipe: PathLike, changes: Changes) -> Plan:
    if unknown := changes.keys() - Changes.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    shorthands = {name: changes.get(name) for name in SHORTHANDS}
    return make_plan(
        recipe, installed(), shorthands, changes.get("backbone"), changes.get("set") or ()
    )


def check(recipe: PathLike, **changes: Unpack[Changes]) -> Plan:
    """Validates a recipe, and the folders and lists that it names, without opening an image."""
    plan = _plan(recipe, changes)
    data = plan.recipe.data
    if (data.source or plan.adapts_earlier) and all(
        isinstance(d, str) for d in data.source + data.target + data.test
    ):
        survey(plan)
    return plan


def run(
    recipe: PathLike,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    shared: PathLike | None = None,
    progress: bool = True,
    **changes: Unpack[Changes],
) -> Run:
    """Runs a recipe, given by name or path, into `out` (by default a new folder under runs/).

    With `resume`, a run that stopped in `out` carries on. Runs that are given one `shared` folder
    train a source stage that they have in common only once.
    """
    if resume and out is None:
        raise ShiftkitError("--resume needs --out, the folder of the run that stopped.")
    plan = _plan(recipe, changes)
    if missing := plan.missing_data():
        raise ShiftkitError(f"recipe '{plan.name}' needs images. Add {' and '.join(missing)}.")
    folder = RunFolder.unused(plan.name) if out is None else RunFolder(Path(out))
    folder.check_free(overwrite, resume)
    found = survey(plan)

    from shiftkit.engine.runner import Destination, execute

    shown = Progress(progress)
    if about_fast := plan.about_fast():
        shown.say(about_fast)
    to = Destination(folder, overwrite, resume, Path(shared).expanduser() if shared else None)
    return execute(plan, found, to, installed(), shown)


def fingerprint(recipe: PathLike, **changes: Unpack[Changes]) -> str:
    """A hash that changes with the resolved recipe, its files, or the source of its parts."""
    plan = _plan(recipe, changes)
    return fingerprints.fingerprint(plan, survey(plan))


def recipes() -> dict[str, Path]:
    """The file of each installed recipe, by name, or by `plugin:name` if names clash."""
    return installed().offers("recipes")


def plugins() -> list[Plugin]:
    """The installed plugins, those that failed to load included."""
    return list(installed().plugins)
