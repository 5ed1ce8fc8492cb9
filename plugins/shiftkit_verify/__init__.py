"""`shiftkit verify`: whether a new model beats an old one, from a few labels where they differ."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import shiftkit
from shiftkit import hookimpl

if TYPE_CHECKING:
    from shiftkit_verify.workspace import Verification

SHIFTKIT_INTERFACE = 1

type PathLike = str | os.PathLike[str]


def verify(
    old: shiftkit.AnyModel,
    new: shiftkit.AnyModel,
    images: shiftkit.Images,
    *,
    out: PathLike,
    labels: PathLike | Sequence[PathLike] | None = None,
    seed: int | None = None,
    device: str = "auto",
    progress: bool = True,
    **described: Unpack[shiftkit.Description],
) -> Verification:
    """Draws images to label into the folder `out`. With their `labels`, gives a verdict."""
    from shiftkit_verify.workspace import compare

    given = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
    files = [Path(each).expanduser() for each in given]
    before, after = shiftkit.load_each(old, new, device=device, progress=progress, **described)
    return compare(before, after, images, Path(out).expanduser(), files, seed, progress)


@hookimpl
def shiftkit_verbs() -> list[Callable[..., Any]]:
    return [verify]


@hookimpl
def shiftkit_commands() -> list[Callable[..., None]]:
    from shiftkit_verify import command

    return [command.verify]
