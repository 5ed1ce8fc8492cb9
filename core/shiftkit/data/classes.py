"""Class names: their order, and when two spellings mean the same class."""

import re
import unicodedata
from collections.abc import Iterable

from shiftkit.errors import ShiftkitError


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def class_key(name: str) -> str:
    """Equal for names that differ only as file systems and spreadsheets make them differ."""
    key = folded(name)
    whole_number = re.fullmatch(r"0*([0-9]+)(\.0+)?", key)
    return whole_number[1] if whole_number else key


def class_numbers(classes: Iterable[str]) -> dict[str, int]:
    return {class_key(name): number for number, name in enumerate(classes)}


def distinct_classes(labels: Iterable[str | None], place: str) -> set[str]:
    """The classes of one labelled domain, where "a" beside "A" could be a typo or two letters."""
    spellings: dict[str, str] = {}
    for name in sorted({unicodedata.normalize("NFC", label) for label in set(labels) if label}):
        if (first := spellings.setdefault(class_key(name), name)) != name:
            raise ShiftkitError(
                f"{place} has both '{first}' and '{name}'. If they are one class, spell them "
                "alike; if they are two, rename one."
            )
    return set(spellings.values())


def ordered_classes(domains: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """Every domain's classes, spelt as first met, with "2" before "10"."""
    names: dict[str, str] = {}
    for classes in domains:
        for name in classes:
            names.setdefault(class_key(name), name)

    def natural(key: str) -> tuple[list[int | str], str]:
        pieces = re.split("([0-9]+)", key)
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], key

    return tuple(names[key] for key in sorted(names, key=natural))
