"""The whole contract between shiftkit and a plugin's entry-point module."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pluggy

from shiftkit.recipe.spec import Spec

# A plugin declares the version that it was written for as `SHIFTKIT_INTERFACE`.
INTERFACE = 1

hookspec = pluggy.HookspecMarker("shiftkit")
hookimpl = pluggy.HookimplMarker("shiftkit")


@hookspec
def shiftkit_parts() -> Iterable[type[Spec]]:
    """The specs of the plugin's parts. Called once, at discovery."""
    return ()


@hookspec
def shiftkit_recipes() -> Iterable[Path]:
    """The plugin's recipe files, each named by its stem. Called once, at discovery."""
    return ()


@hookspec
def shiftkit_commands() -> Iterable[Callable[..., None]]:
    """Functions to add to the command line as typer commands. Called once, at discovery."""
    return ()


@hookspec
def shiftkit_verbs() -> Iterable[Callable[..., Any]]:
    """Functions that Python reaches as `shiftkit.NAME`. Called once, at discovery."""
    return ()


@hookspec
def shiftkit_observe(folder: Path, event: Mapping[str, Any], samples: Mapping[str, Any]) -> None:
    """Called with each line of a run's `log.jsonl` as it is written.

    At the last event, "finish", the run folder is complete, and `samples` has a
    `shiftkit.parts.SetSample` of each scored set. An observer names only the arguments it wants.
    """
