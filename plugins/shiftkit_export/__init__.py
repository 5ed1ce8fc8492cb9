"""Taking a model out of shiftkit: as ONNX, as a state dict, or as a run that needs no network."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

import shiftkit
from shiftkit import AnyModel, Description, ShiftkitError, did_you_mean, hookimpl
from shiftkit_export.files import Exported

SHIFTKIT_INTERFACE = 1

Format = Literal["onnx", "state-dict", "bundle"]


def export(
    run: AnyModel,
    *,
    format: Format,
    out: str | os.PathLike[str],
    overwrite: bool = False,
    progress: bool = True,
    **described: Unpack[Description],
) -> Exported:
    """Writes a run's model in a format, having checked that it then gives the run's answers."""
    if format not in get_args(Format):
        raise ShiftkitError(
            f"there is no format '{format}'. {did_you_mean(format, get_args(Format))}"
        )
    model = shiftkit.load(run, device="cpu", progress=progress, **described)
    path = Path(out).expanduser()
    if format == "bundle":
        model.save(path, overwrite=overwrite)
        return Exported([path])
    if not model.classes:
        raise ShiftkitError(
            f"the run in {model.folder} trained no classifier. Use --format bundle."
        )
    if format == "onnx":
        from shiftkit_export.onnx_file import write_onnx

        return write_onnx(model, path, overwrite)

    from shiftkit_export.state_dict import write_state_dicts

    return write_state_dicts(model, path, overwrite)


@hookimpl
def shiftkit_verbs() -> list[Callable[..., Any]]:
    return [export]


@hookimpl
def shiftkit_commands() -> list[Callable[..., None]]:
    from shiftkit_export import command

    return [command.export]
