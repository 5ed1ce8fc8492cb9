"""The functions that plugins add to the `shiftkit` module."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from shiftkit.discovery.catalog import installed
from shiftkit.errors import ShiftkitError


def plugin_verb(name: str) -> Callable[..., Any]:
    """The module's `__getattr__`, which Python asks only for names that the core lacks."""
    missing = f"module 'shiftkit' has no attribute '{name}'"
    # `from shiftkit import parts` asks too, perhaps while a plugin is itself being imported.
    if name.startswith("_") or find_spec(f"shiftkit.{name}"):
        raise AttributeError(missing)
    try:
        return installed().verb(name)
    except ShiftkitError as error:
        raise AttributeError(f"{missing}: {error}") from None
