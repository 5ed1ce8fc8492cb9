"""What the user says of a model whose file does not say it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from shiftkit.data.classes import class_key
from shiftkit.data.preprocessing import Preprocessing, crop_share
from shiftkit.errors import ShiftkitError, refuse
from shiftkit.recipe.files import parse_assignment
from shiftkit.recipe.table import Table, as_list

if TYPE_CHECKING:
    from torch import nn

type Module = nn.Module


class Description(TypedDict, total=False):
    """The keyword arguments of every verb that takes a model. docs/engineers.md explains them."""

    arch: str | None
    arch_options: Mapping[str, Any] | Sequence[str] | None
    key: str | None
    classes: str | os.PathLike[str] | Sequence[str] | None
    image_size: int | tuple[int, int] | str | None
    resize_to: int | None
    resize: Literal["crop", "squash"] | None
    interpolation: str | None
    mean: float | Sequence[float] | str | None
    std: float | Sequence[float] | str | None
    expect: str | os.PathLike[str] | None
    module: Module | None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-").replace("options", "option")


def given(described: Description) -> dict[str, Any]:
    """Those that have a value."""
    if unknown := described.keys() - Description.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    return {name: value for name, value in described.items() if value is not None}


def arch_options(described: Description) -> dict[str, Any]:
    options = described.get("arch_options") or {}
    return dict(options if isinstance(options, Mapping) else map(parse_assignment, options))


def _numbers(value: object) -> object:
    """From "224x160", "0.5,0.5,0.5", "[0.5, 0.5, 0.5]", a tensor or a number."""
    if isinstance(value, str):
        return re.split(r"[\s,x×]+", value.strip("[]() "))
    return as_list(value.tolist() if hasattr(value, "tolist") else value)


type Numbers[Number] = Annotated[tuple[Number, ...], BeforeValidator(_numbers)]


class Preparation(Table):
    """What the user says of preprocessing."""

    image_size: Annotated[Numbers[PositiveInt], Field(min_length=1, max_length=2)] | None = None
    resize_to: PositiveInt | None = None
    resize: Literal["crop", "squash"] | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box"] | None = None
    mean: Numbers[float] | None = None
    std: Numbers[PositiveFloat] | None = None

    @classmethod
    def of(cls, described: Description) -> Preparation:
        said = {name: value for name, value in given(described).items() if name in cls.model_fields}
        try:
            return cls.parse(said)
        except ShiftkitError as error:
            name, _, problem = str(error).partition("\n")[0].partition(": ")
            refuse(flag(name), problem)

    def over(self, usual: Preprocessing | None, channels: int | None = None) -> Preprocessing:
        """The `usual` way with the user's changes, for a model that takes `channels`."""
        if usual is None:
            if missing := [
                name for name in ("image_size", "mean", "std") if not getattr(self, name)
            ]:
                raise ShiftkitError(
                    f"how this model's images are prepared is not known. Give "
                    f"{' and '.join(map(flag, missing))} ({', '.join(missing)} in Python). A model "
                    "that takes pixels from 0 to 1 has mean 0 and std 1."
                )
            usual = Preprocessing((1, 1), resize="crop" if self.resize_to else "squash")
        size = (self.image_size[0], self.image_size[-1]) if self.image_size else usual.size
        crop = 1.0 if self.resize == "squash" else usual.crop
        if self.resize_to:
            if self.resize_to < min(size):
                refuse("--resize-to", f"it is less than the {min(size)} pixels that are cropped.")
            crop = crop_share(min(size), self.resize_to)
        channels = channels or usual.channels
        return replace(
            usual,
            size=size,
            crop=crop,
            resize=self.resize or usual.resize,
            interpolation=self.interpolation or usual.interpolation,
            mean=_for_each(channels, self.mean or usual.mean, "--mean"),
            std=_for_each(channels, self.std or usual.std, "--std"),
        )


def _for_each(channels: int, values: tuple[float, ...], place: str) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        wanted = "grey images, so give one number" if channels == 1 else "three numbers, or one"
        refuse(place, f"this model takes {wanted}.")
    return values * (channels // len(values))


def read_classes(classes: str | os.PathLike[str] | Sequence[str]) -> tuple[str, ...]:
    """The names in the order of the model's outputs: a sequence, a file, or "ok,dent"."""
    if not isinstance(classes, str | os.PathLike):
        names = _in_order(classes)
    elif (path := Path(classes).expanduser()).is_file():
        names = _read_names(path)
    elif "," in str(classes):
        names = str(classes).split(",")
    else:
        refuse("--classes", f"there is no file {path}. Give one with a name on each line.")
    names = [name.strip() for name in names]
    seen: dict[str, int] = {}
    for number, name in enumerate(names):
        if not name:
            refuse("--classes", f"output {number} has no name. Remove the gap, or fill it.")
        if (first := seen.setdefault(class_key(name), number)) != number:
            refuse("--classes", f"'{name}' names outputs {first} and {number}. Rename one.")
    if len(names) < 2:
        refuse("--classes", "it needs two names or more, one on each line.")
    return tuple(names)


def _read_names(path: Path) -> list[str]:
    data = path.read_bytes()
    try:  # PowerShell's `>` writes UTF-16
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        if path.suffix.lower() == ".json":
            return _in_order(json.loads(text))
    except ValueError as error:
        refuse("--classes", f"{path} cannot be read ({error}). Save it as UTF-8, a name on a line.")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1:
        return lines[0].split(",")
    numbered = [re.fullmatch(r"([0-9]+)\s*[\s,:]\s*(.+)", line) for line in lines]
    names = {int(match[1]): match[2] for match in numbered if match}
    return _in_order(names) if names.keys() == set(range(len(lines))) else lines


def _in_order(names: Any) -> list[str]:
    """From a list, from {name: number} as in `class_to_idx`, or from {number: name}."""
    if isinstance(names, set | frozenset) or not hasattr(names, "__len__"):
        refuse("--classes", "give a list of names, in the order of the model's outputs.")
    if not isinstance(names, Mapping):
        return [str(name) for name in names]
    numbers = [str(number) for number in range(len(names))]
    for pairs in (zip(names.values(), names, strict=True), names.items()):
        by_number = {str(number): str(name) for number, name in pairs}
        if by_number.keys() == set(numbers):
            return [by_number[number] for number in numbers]
    raise ShiftkitError(f"--classes: they are not numbered from 0 to {len(names) - 1}. Mend that.")
