"""The verbs that use a model: a run, a published classifier, a checkpoint or a module."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from shiftkit.api import PathLike
from shiftkit.data.listing import Images
from shiftkit.discovery.catalog import installed
from shiftkit.errors import ShiftkitError, refuse
from shiftkit.importing.description import Description, flag, given
from shiftkit.progress import Progress
from shiftkit.runs.folder import RunFolder

if TYPE_CHECKING:
    from torch import nn

    from shiftkit.evaluation.predictions import Predictions
    from shiftkit.evaluation.scores import Scores
    from shiftkit.runs.stored import Run

type AnyModel = PathLike | Run | nn.Module

HUB_NAME = re.compile(r"(?:hf[-_]hub:)?((\w[\w.-]*)/[\w.-]+)")
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")
# What a run can be told too. It knows the rest.
FOR_RUNS = ("expect", "module")
FOR_CHECKPOINTS = ("arch", "arch_options", "key")


def load(
    model: AnyModel,
    *,
    device: str = "auto",
    progress: bool = True,
    **described: Unpack[Description],
) -> Run:
    """Opens a run folder, or imports a classifier and says how it will be used."""
    return open_model(model, described, device, Progress(progress))


def load_each(
    *models: AnyModel, device: str = "auto", progress: bool = True, **described: Unpack[Description]
) -> list[Run]:
    """Opens forms of one classifier. Each takes what applies to it, and the first `expect`."""
    wanted = [_what_it_takes(model) for model in models]
    # What none of them takes is left to the first, which refuses it.
    spare = given(described).keys() - set().union(*wanted)
    wanted = [wanted[0] | spare, *(each - {"expect"} for each in wanted[1:])]
    # A module is also what a run that was made from it needs.
    said: dict[str, Any] = {"module": next(filter(_is_module, models), None)} | given(described)
    return [
        load(
            model,
            device=device,
            progress=progress,
            **{key: said[key] for key in keys & said.keys()},
        )
        for model, keys in zip(models, wanted, strict=True)
    ]


def predict(
    model: AnyModel,
    images: Images,
    *,
    out: PathLike | None = None,
    probabilities: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    progress: bool = True,
    **described: Unpack[Description],
) -> Predictions:
    """Labels images with a model, and writes them to the CSV file `out` if it is given."""
    return open_model(model, described, device, Progress(progress), images).predict(
        images, out=out, probabilities=probabilities, overwrite=overwrite, progress=progress
    )


def evaluate(
    model: AnyModel,
    images: Images,
    *,
    device: str = "auto",
    progress: bool = True,
    **described: Unpack[Description],
) -> Scores:
    """Scores a model on labelled images."""
    opened = open_model(model, described, device, Progress(progress), images)
    return opened.evaluate(images, progress=progress)


def open_model(
    model: AnyModel, described: Description, device: str, progress: Progress, images: object = None
) -> Run:
    """The paths in `expect` may start in the folder of `images`."""
    folder = run_folder(model)
    manifest = folder.read_manifest() if folder else None
    require_applicable(model, described)

    from shiftkit.importing import opening
    from shiftkit.importing.expected import Expected
    from shiftkit.runs.stored import Run, restore

    expected = Expected.read(file, images) if (file := described.get("expect")) else None
    if folder and manifest:
        with opening.lent(described.get("module")):
            opened = restore(folder, manifest, installed(), device)
    elif isinstance(model, Run):
        opened = model if device == "auto" else model.on(device)
    else:
        place = _place(model) if isinstance(model, str | os.PathLike) else model
        opened = opening.import_model(place, described, expected, installed(), device, progress)
    if expected:
        opening.require_expected(opened, expected, progress)
    return opened


def run_folder(model: AnyModel) -> RunFolder | None:
    """The folder, if `model` is a path that can mean nothing else than a run."""
    if not isinstance(model, str | os.PathLike):
        return None
    folder = RunFolder(Path(model))
    is_published = (folder.path / "config.json").is_file() and not folder.recipe.exists()
    return None if is_published or folder.path.is_file() or _hub_name(model) else folder


def require_applicable(model: AnyModel, described: Description) -> None:
    for name in sorted(given(described).keys() - _what_it_takes(model)):
        if name == "module":
            refuse("module", "it is for a run that was made from a module. Remove it.")
        reason = (
            "only a file of weights needs it" if name in FOR_CHECKPOINTS else "a run has its own"
        )
        refuse(flag(name), f"{reason}. Remove it.")


def _what_it_takes(model: AnyModel) -> set[str]:
    every = set(Description.__optional_keys__) - {"module"}
    if _is_module(model):
        return every - set(FOR_CHECKPOINTS)
    if not isinstance(model, str | os.PathLike) or run_folder(model):
        return set(FOR_RUNS)
    return every if os.path.isfile(_place(model)) else every - set(FOR_CHECKPOINTS)


def _is_module(model: AnyModel) -> bool:
    if isinstance(model, str | os.PathLike):
        return False

    from torch import nn

    from shiftkit.runs.stored import Run

    if not isinstance(model, nn.Module | Run):
        raise ShiftkitError(
            f"a model is a path, a name on the hub, a run or an nn.Module, not {model!r:.60}."
        )
    return isinstance(model, nn.Module)


def _place(model: PathLike) -> str:
    return _hub_name(model) or os.path.expanduser(model)


def _hub_name(model: PathLike) -> str | None:
    """OWNER/NAME, unless it looks like a mistyped path, which should not be sent anywhere."""
    match = HUB_NAME.fullmatch(model) if isinstance(model, str) else None
    if not match or (match[0] == match[1] and os.path.exists(match[2])):
        return None
    return None if match[1].endswith(CHECKPOINT_SUFFIXES) else match[1]
