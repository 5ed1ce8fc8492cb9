"""A run's log as TensorBoard scalars: live if SHIFTKIT_TENSORBOARD=1, or afterwards by command."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from shiftkit import hookimpl

SHIFTKIT_INTERFACE = 1


def tensorboard(
    runs: Annotated[list[Path], Argument(metavar="RUN", help="Run folders, finished or not.")],
) -> None:
    """Write runs' logs for TensorBoard."""
    from shiftkit_tensorboard.events import rewrite

    for run in runs:
        print(f"Wrote {rewrite(run)}")


@hookimpl
def shiftkit_commands() -> list[Callable[..., None]]:
    return [tensorboard]


@hookimpl
def shiftkit_observe(folder: Path, event: Mapping[str, Any]) -> None:
    if os.environ.get("SHIFTKIT_TENSORBOARD", "").lower() in ("", "0", "false", "no", "off"):
        return
    from shiftkit_tensorboard.events import append, rewrite

    if event["event"] in ("start", "resume"):  # a resumed run has dropped its last lines
        rewrite(folder)
    else:
        append(folder, event)
