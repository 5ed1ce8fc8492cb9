"""The commands that show what is installed."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import shiftkit
from shiftkit.cli.tables import show_table
from shiftkit.cli.verbs import AsJson, RecipeName
from shiftkit.discovery.catalog import installed
from shiftkit.discovery.registry import known_plugins
from shiftkit.errors import ShiftkitError
from shiftkit.recipe import files

recipes = typer.Typer(help="List, show or copy recipes.", rich_markup_mode=None)


@recipes.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_recipes()


@recipes.command("list")
def list_recipes() -> None:
    """List the installed recipes."""
    rows = [
        (name, files.read_toml(path).get("description", ""))
        for name, path in sorted(shiftkit.recipes().items())
    ]
    show_table(("recipe", "what it does"), rows)


@recipes.command()
def show(
    recipe: RecipeName,
    resolved: Annotated[
        bool, typer.Option("--resolved", help="Follow `extends`, and fill in every default.")
    ] = False,
) -> None:
    """Print a recipe."""
    if resolved:
        print(shiftkit.check(recipe).recipe.to_toml(), end="")
    else:
        print(files.locate(recipe, installed()).read_text(encoding="utf-8-sig"), end="")


@recipes.command()
def copy(
    name: Annotated[str, Argument(metavar="NAME", help="A name from `shiftkit recipes`.")],
    to: Annotated[Path, Argument(metavar="[FILE]", help="By default, NAME.toml.")] = Path(),
) -> None:
    """Copy a recipe to a file of your own."""
    original = installed().recipe(name)
    destination = to / original.name if to.is_dir() else to
    if destination.exists():
        raise ShiftkitError(f"{destination} exists. Name another file.")
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(original, destination)
    print(f"Copied to {destination}")


def parts(name: Annotated[str | None, Argument(metavar="[NAME]")] = None) -> None:
    """List the installed parts, or show one's options."""
    if name is None:
        rows = sorted((spec.kind, use, spec.summary()) for use, spec in installed().parts().items())
        show_table(("kind", "part", "what it does"), rows)
        return
    spec = installed().part(name)
    print(f"{name} ({spec.kind}): {spec.summary()}")
    options = [
        (key, "required" if field.is_required() else _toml(field.default), field.description or "")
        for key, field in spec.model_fields.items()
        if key != "use"
    ]
    if options:
        show_table(("option", "default", "meaning"), options)


def _toml(default: object) -> str:
    return json.dumps(default) if isinstance(default, str | int | float | tuple | list) else ""


def plugins(as_json: AsJson = False) -> None:
    """List the installed plugins, and known ones that are not."""
    entries = {
        name: {"name": name, "installed": False, "version": None, "error": None, **known}
        for name, known in known_plugins().items()
    }
    listed = [
        entries.pop(plugin.name, {})
        | {
            "name": plugin.name,
            "installed": True,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "error": plugin.error,
            "parts": list(plugin.parts),
            "recipes": list(plugin.recipes),
        }
        for plugin in shiftkit.plugins()
    ] + list(entries.values())
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    rows = [
        (
            each["name"],
            f"{each['distribution']} {each['version'] or '(not installed)'}",
            f"failed to load: {each['error']}" if each["error"] else ", ".join(each["parts"]),
            ", ".join(each["recipes"]),
        )
        for each in listed
    ]
    show_table(("plugin", "from", "parts", "recipes"), rows)
