"""The commands that list, find and start plugins."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import shiftkit
from shiftkit import scaffold
from shiftkit.cli.tables import show_table
from shiftkit.cli.verbs import AsJson
from shiftkit.discovery import registry
from shiftkit.discovery.plugin import canonical

Registry = Annotated[
    Path | None, Option("--registry", metavar="FILE", help="A newer copy of registry.toml.")
]

plugins = typer.Typer(rich_markup_mode=None)


@plugins.callback(invoke_without_command=True)
def list_plugins(context: typer.Context, as_json: AsJson = False, copy: Registry = None) -> None:
    """List or search plugins, installed or not."""
    if context.invoked_subcommand is not None:
        return
    listed = _known(copy)
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    rows = [
        (
            each["name"],
            _source(each),
            f"failed to load: {each['error']}" if each["error"] else ", ".join(each["parts"]),
            ", ".join(each["recipes"]),
        )
        for each in listed
    ]
    show_table(("plugin", "from", "parts", "recipes"), rows)
    for section in ("parts", "recipes"):
        for name in sorted({name for each in listed for name in each[section]}):
            sides = [each for each in listed if each["installed"] and name in each[section]]
            if len(sides) > 1:
                choices = " or ".join(f"'{each['name']}:{name}'" for each in sides)
                print(f"The {section[:-1]} '{name}' clashes. Write {choices}.")


@plugins.command()
def search(
    context: typer.Context,
    words: Annotated[list[str], Argument(metavar="WORD", help="A method, part or author.")],
    as_json: AsJson = False,
    copy: Registry = None,
) -> None:
    """Find the plugins that match every word."""
    before = context.parent.params if context.parent else {}
    query, as_json = " ".join(words), as_json or bool(before.get("as_json"))
    found = [e for e in _known(copy or before.get("copy")) if registry.matches(query, _text(e))]
    if as_json:
        print(json.dumps(found, indent=2))
    elif found:
        rows = [(each["name"], _source(each), each["summary"]) for each in found]
        show_table(("plugin", "from", "what it does"), rows)
    else:
        print(f"No plugin matches '{query}'. Try fewer words, or a newer --registry.")
        raise typer.Exit(1)


def new_plugin(
    name: Annotated[str, Argument(metavar="NAME", help="Of the package, its folder and recipe.")],
    kind: Annotated[
        str, Option("--kind", metavar="KIND", help=f"One of {', '.join(scaffold.kinds())}.")
    ] = "loss",
) -> None:
    """Start a plugin, with a working part, a recipe and tests."""
    folder = scaffold.new_plugin(name, kind=kind)
    print(f"Wrote {folder}/. Next:\n  pip install --editable ./{folder}\n  shiftkit run {name}")


def _known(copy: Path | None) -> list[dict[str, Any]]:
    """The installed plugins with what the registry says of them, then the rest of the registry."""
    entries = {
        (name, canonical(entry.distribution)): entry.model_dump() | {"install": entry.install}
        for name, entry in registry.known_plugins(copy).items()
    }
    here = [
        entries.pop((plugin.name, plugin.origin), {"summary": "", "paper": None, "extra": None})
        | {
            "name": plugin.name,
            "installed": True,
            "distribution": plugin.distribution or plugin.origin,
            "version": plugin.version,
            "error": plugin.error,
            "parts": list(plugin.parts),
            "recipes": list(plugin.recipes),
            "commands": list(plugin.commands),
        }
        for plugin in shiftkit.plugins()
    ]
    absent: dict[str, Any] = {"installed": False, "version": None, "error": None, "commands": []}
    return here + [entry | absent for entry in entries.values()]


def _source(plugin: dict[str, Any]) -> str:
    if not plugin["installed"]:
        return f"not installed: {plugin['install']}"
    extra = f"[{plugin['extra']}]" if plugin["extra"] else ""
    return f"{plugin['distribution']}{extra} {plugin['version']}"


def _text(plugin: dict[str, Any]) -> str:
    about = [plugin[key] or "" for key in ("name", "distribution", "summary", "paper")]
    return " ".join([*about, *plugin["parts"], *plugin["recipes"], *plugin["commands"]])
