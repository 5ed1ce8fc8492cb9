"""The commands that show the installed recipes and parts."""

import json
import shutil
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import shiftkit
from shiftkit.cli.tables import show_table
from shiftkit.cli.verbs import AsJson, RecipeName
from shiftkit.discovery import reference
from shiftkit.discovery.catalog import installed
from shiftkit.discovery.json_schema import recipe_schema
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
    rows = [(name, _description(path)) for name, path in sorted(shiftkit.recipes().items())]
    show_table(("recipe", "what it does"), rows)


def _description(recipe: Path) -> str:
    try:
        return files.read_toml(recipe).get("description", "")
    except (ShiftkitError, OSError) as error:  # one plugin's fault must not hide the rest
        return f"cannot be read: {error}"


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


def parts(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A part, or a kind.")] = None,
    as_json: AsJson = False,
    markdown: Annotated[bool, Option("--markdown", help="Print the reference page.")] = False,
) -> None:
    """List the installed parts, or show one's options and needs."""
    catalog = installed()
    every = catalog.parts()
    of_kind = {use: spec for use, spec in every.items() if name in (None, spec.kind)}
    if markdown:
        print(reference.markdown(catalog), end="")
    elif name is not None and (name in every or not of_kind):
        _show_part(reference.describe(name, catalog), as_json)
    elif as_json:
        pages = [asdict(page) for page in reference.describe_all(catalog) if page.name in of_kind]
        print(json.dumps(pages, indent=2))
    else:
        rows = sorted((spec.kind, use, spec.summary()) for use, spec in of_kind.items())
        show_table(("kind", "part", "what it does"), rows)


def _show_part(page: reference.PartPage, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(page), indent=2))
        return
    print(f"{page.name} ({page.kind}, from the plugin {page.plugin}): {page.summary}")
    print(f"Goes under: {page.place}")
    print(f"Needs: {'; '.join(page.needs) or 'nothing in particular'}")
    if page.gives:
        print(f"Gives: {'; '.join(page.gives)}")
    if page.options:
        print()
        show_table(("option", "takes", "default", "meaning"), map(astuple, page.options))


def schema() -> None:
    """Print a JSON Schema of recipes, for an editor's completion."""
    print(json.dumps(recipe_schema(installed()), indent=2))
