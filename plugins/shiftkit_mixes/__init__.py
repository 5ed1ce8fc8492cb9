"""Mixes of several papers' parts. They are recipes, and have no code of their own."""

from collections.abc import Iterable
from pathlib import Path

from shiftkit import hookimpl

SHIFTKIT_INTERFACE = 1


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
