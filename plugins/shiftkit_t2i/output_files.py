"""Naming generated images after their conditions, and writing them without losing a file."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from PIL.Image import Image
from rich.console import Console
from rich.progress import track

from shiftkit import ShiftkitError, replacing, some_of
from shiftkit.parts import Batch


@dataclass(frozen=True)
class Conditions:
    place: str  # the folder, list or image that the user named
    names: Sequence[str]
    rows: Batch

    @cached_property
    def stems(self) -> list[Path]:
        """Each one's path within the place. The suffix stays only where it tells two apart."""
        paths = [Path(os.path.abspath(name)) for name in self.names]
        named = [os.path.abspath(self.place)] if os.path.isdir(self.place) else []
        root = os.path.commonpath([*named, *(path.parent for path in paths)])
        whole = [path.relative_to(root) for path in paths]
        uses = Counter(_folded(path.with_suffix("")) for path in set(whole))
        return [p if uses[_folded(p.with_suffix(""))] > 1 else p.with_suffix("") for p in whole]

    def in_order_of(self, first: Conditions) -> Conditions:
        if self.names == first.names or len(self.names) == len(first.names) == 1:
            return self
        positions = {stem: position for position, stem in enumerate(self.stems)}
        if lacking := [str(stem) for stem in first.stems if stem not in positions]:
            raise ShiftkitError(
                f"{self.place} has nothing named {some_of(lacking, 3)}, as {first.place} has. "
                "Give the conditions of one image the same name."
            )
        order = [positions[stem] for stem in first.stems]
        return Conditions(
            self.place, [self.names[i] for i in order], self.rows[torch.tensor(order)]
        )


def output_paths(conditions: Sequence[Conditions], out: Path, overwrite: bool) -> list[Path]:
    paths, uses = [], Counter[str]()
    for stem in conditions[0].stems:  # metadata may name one image several times
        uses[key := _folded(stem)] += 1
        paths.append(out / (f"{stem}.png" if uses[key] == 1 else f"{stem}.{uses[key]}.png"))
    if len(set(map(_folded, paths))) < len(paths):
        raise ShiftkitError("two conditions would give their images one name. Rename one of them.")
    for each in (each for each in conditions if os.path.isdir(each.place)):
        if out.resolve().is_relative_to(Path(each.place).resolve()):
            raise ShiftkitError(
                f"{out} is among the conditions in {each.place}. Choose another --out."
            )
    inputs = {Path(name).resolve() for each in conditions for name in each.names}
    if taken := [path for path in paths if path.exists()]:
        if any(path.resolve() in inputs for path in taken):
            raise ShiftkitError(f"{out} holds the conditions themselves. Choose another --out.")
        if not overwrite:
            raise ShiftkitError(
                f"{some_of(map(str, taken), 3)} would be replaced. Choose another --out, or add "
                "--overwrite."
            )
    if not (nearest := next(each for each in (out, *out.parents) if each.exists())).is_dir():
        raise ShiftkitError(f"{nearest} is a file. Choose another --out.")
    return paths


def write_all(pictures: Iterable[Image], paths: Sequence[Path], progress: bool) -> None:
    console = Console(stderr=True)
    shown = track(pictures, "generating", len(paths), console=console, disable=not progress)
    for picture, path in zip(shown, paths, strict=True):
        with replacing(path) as draft:
            picture.save(draft, "PNG")


def _folded(path: Path) -> str:
    """Equal for names that some file systems do not tell apart."""
    return str(path).casefold()
