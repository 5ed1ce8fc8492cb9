"""Reading recipe files, following `extends`, and laying changes over them."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shiftkit.discovery.catalog import Catalog, short_name
from shiftkit.discovery.plugin import BUNDLED
from shiftkit.errors import ShiftkitError
from shiftkit.recipe.spec import BackboneSpec, ObjectiveSpec
from shiftkit.recipe.table import FileText, as_list

LARGEST_FILE = 2**20  # bytes
DEEPEST_EXTENDS = 32

Tables = dict[str, Any]
Merge = Callable[[Tables, Mapping[str, Any]], Tables]


def locate(recipe: str | os.PathLike[str], catalog: Catalog, folder: Path = Path()) -> Path:
    """The file of a recipe that is given by name, or by a path that starts at `folder`."""
    text = os.fspath(recipe)
    path = folder / os.path.expanduser(text)
    if text.lower().endswith(".toml") or Path(text).name != text:
        if not path.is_file():
            raise ShiftkitError(f"there is no recipe file {path}. Check the path.")
        return path
    return catalog.recipe(FileText.within(folder, text))


def read_toml(path: Path) -> Tables:
    """The file's tables. Their text knows its folder, which settles paths and names that clash."""
    if path.stat().st_size > LARGEST_FILE:
        raise ShiftkitError(
            f"{path} is over {LARGEST_FILE // 2**20} MB, the limit for a recipe. Check the path."
        )
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return _remember_folder(tables, path.resolve().parent)
    except RecursionError:
        raise ShiftkitError(f"{path} nests its tables too deeply for a recipe.") from None
    except UnicodeDecodeError:
        raise ShiftkitError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        about_backslashes = "Unescaped '\\'" in str(error) or "hex value" in str(error)
        remedy = " Put a path with backslashes in 'single quotes'." if about_backslashes else ""
        raise ShiftkitError(f"{path} is not valid TOML: {error}.{remedy}") from None


def read_extended(
    path: Path, catalog: Catalog, lay: Merge, children: tuple[Path, ...] = ()
) -> Tables:
    """The tables of a recipe file, laid over those of the recipes that it extends."""
    path = path.resolve()
    if path in children:
        circle = " extends ".join(each.name for each in (*children, path))
        raise ShiftkitError(f"{circle}. Remove one `extends`.")
    if len(children) > DEEPEST_EXTENDS:
        raise ShiftkitError(
            f"{children[0]}: `extends` goes more than {DEEPEST_EXTENDS} deep. Join some files."
        )
    tables = read_toml(path)
    if "extends" not in tables:
        return tables
    try:
        parent = locate(str(tables.pop("extends")), catalog, path.parent)
    except ShiftkitError as error:
        raise ShiftkitError(f"{path}: extends: {error}") from None
    inherited = read_extended(parent, catalog, lay, (*children, path))
    inherited.pop("description", None)
    return lay(inherited, tables)


def _remember_folder(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _remember_folder(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_remember_folder(each, folder) for each in value]
    return FileText.within(folder, value) if isinstance(value, str) else value


def is_other_part(old: object, new: object) -> bool:
    """Whether a change of `use` does more than say which package's part is meant."""
    return short_name(str(old)) != short_name(str(new))


def merge(base: Tables, changes: Mapping[str, Any]) -> Tables:
    """Tables merge key by key, anything else is replaced, and `false` removes."""
    merged = dict(base)
    if "use" in changes and is_other_part(base.get("use", changes["use"]), changes["use"]):
        # Another part has other options, but a loss keeps its place in the stage.
        kept = set(ObjectiveSpec.model_fields)
        if not {"on", "between"} & changes.keys():
            kept |= {"on", "between"}
        merged = {key: value for key, value in base.items() if key in kept}
    for key, change in changes.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(change, Mapping):
            merged[key] = merge(old, change)
        elif change is False and old is not None and not isinstance(old, bool):
            del merged[key]
        else:
            merged[key] = change
    return merged


def assign(tables: Tables, dotted_key: str, value: object, lay: Merge = merge) -> Tables:
    change: Any = value
    for key in reversed(dotted_key.split(".")):
        change = {key.strip(): change}
    return lay(tables, change)


def without_built_in_targets(tables: Tables) -> Tables:
    """A demo's targets are digits, which are of no use with the user's own source."""
    data = tables.get("data")
    if not isinstance(data, dict) or not any(map(_is_table, as_list(data.get("source")))):
        return tables
    for key in ("target", "test"):
        paths = [each for each in as_list(data.get(key, [])) if not _is_table(each)]
        tables = assign(tables, f"data.{key}", paths)
    return tables


def _is_table(value: object) -> bool:
    return isinstance(value, dict)


def parse_assignment(text: str) -> tuple[str, object]:
    """Splits "KEY=VALUE". The value is TOML, and text needs no quotes."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ShiftkitError(f"--set {text}: write KEY=VALUE, as in stages.source.epochs=5.")
    value = value.strip()
    try:
        literal = value.lower() if value in ("True", "False") else value
        return key, tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        if value.startswith("[") and value.endswith("]"):  # the shell has eaten its quotes
            return key, [item.strip() for item in value[1:-1].split(",")]
        return key, value


def backbone_table(name: str, tables: Tables, catalog: Catalog) -> Tables:
    """What `--backbone NAME` means: a backbone part, PART:MODEL, or a model of the recipe's part.

    If that part has no models to choose from, it is one of the usual part.
    """
    backbones = catalog.parts(BackboneSpec)
    names = set(map(short_name, backbones))
    words = name.split(":")
    count = 2 if len(words) > 1 and words[1] in names else 1  # PART may be PACKAGE:PART
    if words[count - 1] in names:
        part, model = ":".join(words[:count]), ":".join(words[count:])
        return {"use": part, "name": model} if model else {"use": part}
    own = tables["model"].get("backbone") if _is_table(tables.get("model")) else None
    if isinstance(own, dict) and "name" in own:
        return {"name": name}
    usual = [
        use
        for use, spec in backbones.items()
        if issubclass(spec, BackboneSpec) and spec.takes_any_name
    ]
    usual = [use for use in usual if catalog.owner("parts", use).origin == BUNDLED] or usual
    if len(usual) > 1:
        choices = " or ".join(f"{use}:{name}" for use in usual)
        raise ShiftkitError(f"--backbone {name}: say whose model it is, as {choices}.")
    return {"use": usual[0], "name": name} if usual else {"use": name}
