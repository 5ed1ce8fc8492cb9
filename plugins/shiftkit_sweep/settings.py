"""The changes that a sweep makes to its recipes, and which recipe gets which."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shiftkit import ShiftkitError
from shiftkit_sweep.pairs import listed

# The stage, loss, part, stream or prompt that a key changes.
NAMED = re.compile(r"stages\.[^.]+(\.losses\.[^.]+)?|(parts|streams|model\.prompts)\.[^.]+")
TOKEN = re.compile(r"""(?<!\w)(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)
# An assignment that names a part: KEY.use=NAME, or KEY={ use = NAME }.
SWAP = re.compile(r'[^=]*(\.use\s*=|=\s*\{.*\buse"?\s*=)')
OWN_FLAGS = {"seed": "--seeds", "device": "--devices"}


@dataclass(frozen=True)
class Change:
    key: str
    shown: str
    assignment: str  # as `--set` takes it

    def __post_init__(self) -> None:
        if flag := OWN_FLAGS.get(self.key):
            raise ShiftkitError(f"{self.key}: a sweep sets this itself. Use {flag}.")

    @classmethod
    def of(cls, key: str, value: object) -> Change:
        toml = _as_toml(value)
        return cls(key, value if isinstance(value, str) else toml, f"{key}={toml}")

    @classmethod
    def typed(cls, text: str) -> Change:
        key, _, value = text.partition("=")
        return cls(key.strip(), value.strip(), text)


def _as_toml(value: Any) -> str:
    """On one line, which tomli-w does not offer."""
    if hasattr(value, "tolist"):  # from numpy or torch
        value = value.tolist()
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_as_toml(key)} = {_as_toml(value[key])}' for key in value)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(False if value is None else value, ensure_ascii=False, default=os.fspath)


def fixed_changes(given: Mapping[str, Any] | Iterable[str]) -> list[Change]:
    if isinstance(given, Mapping):
        return [Change.of(key, value) for key, value in given.items()]
    return [Change.typed(text) for text in listed(given)]


def varied_changes(given: Mapping[str, Any] | Iterable[str]) -> list[list[Change]]:
    """The choices for each key."""
    if isinstance(given, Mapping):
        choices = [Change.of(key, each) for key in given for each in _values(key, given[key])]
    else:
        choices = [Change.typed(each) for text in listed(given) for each in _assignments(text)]
    axes: dict[str, dict[str, Change]] = {}
    for choice in choices:
        axes.setdefault(choice.key, {})[choice.shown] = choice
    return [list(axis.values()) for axis in axes.values()]


def _values(key: str, values: Any) -> list[Any]:
    if isinstance(values, Mapping) or not listed(values):
        raise ShiftkitError(f"vary: give '{key}' a list of values.")
    return listed(values)


def _assignments(text: str) -> list[str]:
    """Splits "KEY=A,B" at the commas that are in no list, table or quotes."""
    key, _, rest = text.partition("=")
    values, depth = [""], 0
    for token in TOKEN.findall(rest):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    if not all(each.strip() for each in (key, *values)):
        raise ShiftkitError(f"--vary {text}: write KEY=A,B, as in stages.adapt.epochs=5,15.")
    return [f"{key}={value}" for value in values]


def swaps_first(changes: Sequence[Change]) -> list[Change]:
    """A part that is swapped in starts from its defaults, so its options must follow the swap."""
    slots = {each.key.removesuffix(".use") for each in changes if SWAP.match(each.assignment)}
    within = tuple(f"{slot}." for slot in slots)
    return sorted(changes, key=lambda each: each.key.removesuffix(".use").startswith(within))


def applies(key: str, own: Mapping[str, Any], every: Sequence[Mapping[str, Any]]) -> bool:
    """A key passes over a recipe that lacks what it changes, if another recipe has that."""
    named = NAMED.match(key)
    steps = named[0].split(".") if named else []
    return _depth(own, steps) == max(_depth(tables, steps) for tables in every)


def _depth(tables: Mapping[str, Any], steps: Sequence[str]) -> int:
    """How many of the steps lead somewhere."""
    if not steps or steps[0] not in tables:
        return 0
    return 1 + _depth(tables[steps[0]], steps[1:])
