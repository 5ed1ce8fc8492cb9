"""Recipes × domain pairs × seeds × settings, and a table of their scores."""

from collections.abc import Callable
from typing import Any

from shiftkit import hookimpl
from shiftkit_sweep import command
from shiftkit_sweep.api import sweep

SHIFTKIT_INTERFACE = 1


@hookimpl
def shiftkit_commands() -> list[Callable[..., None]]:
    return [command.sweep]


@hookimpl
def shiftkit_verbs() -> list[Callable[..., Any]]:
    return [sweep]
