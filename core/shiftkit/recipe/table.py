"""The base of every table in a recipe, and how a table's faults are worded."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from shiftkit.errors import ShiftkitError, did_you_mean
from shiftkit.paths import as_on_disk


class FileText(str):
    """A string that remembers the folder of the recipe file that it was read from."""

    folder: Path

    @classmethod
    def within(cls, folder: Path, text: str) -> Self:
        located = cls(text)
        located.folder = folder
        return located


class BadPath(ShiftkitError, ValueError):
    """As a ValueError, pydantic reports it with the key that it came from."""


def absolute_path(value: object) -> object:
    if not isinstance(value, str | os.PathLike):
        return value
    if not str(value).strip():
        raise BadPath("the path is empty.")
    folder = ""
    if isinstance(value, FileText):
        if any(letter < " " for letter in value):  # TOML reads the \t of "photos\train" as a tab
            raise BadPath("put a path with backslashes in 'single quotes'.")
        folder = str(value.folder)
        if not os.path.exists(os.path.join(folder, value)):  # perhaps written on Windows
            value = value.replace("\\", "/")
    return as_on_disk(os.path.abspath(os.path.join(folder, os.path.expanduser(value))))


def as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


type OneOrMore[Item] = Annotated[list[Item], BeforeValidator(as_list)]
# A path option. If relative, it starts at the recipe file that gives it.
RecipePath = Annotated[str, BeforeValidator(absolute_path)]


def fault(message: str, key: str | None = None) -> PydanticCustomError:
    """An error for a validator to raise, about its value or about that value's `key`."""
    return PydanticCustomError("shiftkit", "{message}", {"message": message, "key": key})


class Table(BaseModel):
    # Deferring the build keeps `--help` quick however many parts are installed.
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        kept = {}
        for key, value in table.items():
            if key not in fields:
                raise fault(f"unknown key. {did_you_mean(key, fields)}", key)
            if not isinstance(value, bool) or fields[key].annotation is bool:
                kept[key] = value
            elif value:
                raise fault("this is not a switch, so it cannot be `true`. Give its value.", key)
        return kept

    @classmethod
    def parse(cls, table: object, context: object = None) -> Self:
        try:
            return cls.model_validate(table, context=context)
        except ValidationError as error:
            raise ShiftkitError("\n".join(map(_describe, error.errors()[:3]))) from None


def _describe(error: ErrorDetails) -> str:
    details = error.get("ctx", {})
    steps = [*error["loc"], details.get("key")]
    place = ".".join(step for step in steps if isinstance(step, str) and step != "[key]")
    if error["input"] is False:
        problem = "there is nothing of this name to switch off. Check its spelling."
    elif error["type"] == "shiftkit":
        problem = details["message"]
    elif error["type"] == "value_error":
        problem = str(details["error"])
    elif error["type"] == "missing":
        problem = "this key is required. Add it."
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"should be a table, such as {{ key = value }}, not {error['input']!r}."
    else:
        problem = f"{error['msg'].removeprefix('Input ')}; it is {error['input']!r}."
    return f"{place}: {problem}" if place else problem
