"""Errors that the user can mend, and help in wording them."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NoReturn


class ShiftkitError(Exception):
    """A fault in a recipe, a file or a command. The message names the place and the remedy."""


def refuse(place: str, problem: str) -> NoReturn:
    raise ShiftkitError(f"{place}: {problem}")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the closest known one, or else the choices."""
    choices = sorted(known)
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {some_of(choices, 12)}." if choices else "There are none to choose from."


def some_of(names: Iterable[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
