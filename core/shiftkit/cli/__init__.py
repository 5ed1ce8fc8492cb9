"""The command line: a thin layer over the verbs in `shiftkit`."""

import io
import sys
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any

import typer

from shiftkit.cli import browse, models, plugins, verbs
from shiftkit.cli.described import with_model_options
from shiftkit.discovery.catalog import installed
from shiftkit.discovery.local import add_plugin
from shiftkit.discovery.plugin import BUNDLED
from shiftkit.errors import ShiftkitError
from shiftkit.launch import leads

OWN: list[Callable[..., None]] = [
    verbs.run,
    models.adapt,
    models.predict,
    models.evaluate,
    verbs.check,
    browse.parts,
    browse.schema,
    plugins.new_plugin,
]


def make_app() -> Any:
    app = typer.Typer(
        help="Adapt image classifiers to new domains. Start with `shiftkit run demo`.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.add_typer(browse.recipes, name="recipes")
    app.add_typer(plugins.plugins, name="plugins")
    group = typer.main.get_group(app)
    own = {command.name: command for command in map(_command, OWN)}
    group.commands = own | _plugins_commands(taken={*own, *group.commands}) | dict(group.commands)
    (option,) = _command(_any_command).params
    option.expose_value = False  # `main` has acted on it already
    _add_everywhere(group, option)
    return group


def _command(function: Callable[..., None]) -> Any:
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    alone.command()(with_model_options(function))
    return typer.main.get_command(alone)


def _plugins_commands(taken: set[str]) -> dict[str, Any]:
    """A command whose name is shiftkit's, or another plugin's too, is called `plugin:name`."""
    every, commands = installed().plugins, dict[str, Any]()
    counts = Counter([*taken, *(name for plugin in every for name in plugin.commands)])
    for plugin in every:
        try:
            commands |= {
                name
                if counts[name] == 1 or plugin.origin == BUNDLED
                else f"{plugin.name}:{name}": (_command(function))
                for name, function in plugin.commands.items()
            }
        except Exception as error:  # such as a parameter of a type that typer cannot read
            plugin.fail(error)
    return commands


def _any_command(
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="Runs a file of your own parts. Can be repeated."),
    ] = None,
) -> None:
    """Holds the option that every command takes."""


def _add_everywhere(command: Any, option: object) -> None:
    command.params.append(option)
    for each in getattr(command, "commands", {}).values():
        _add_everywhere(each, option)


def _plugin_files(arguments: list[str]) -> list[str]:
    """They are needed before the arguments can be parsed, since they may add commands."""
    words = [word for each in arguments for word in _split_at_equals(each)]
    return [file for flag, file in pairwise(words) if flag == "--plugin"]


def _split_at_equals(argument: str) -> list[str]:
    return argument.split("=", 1) if argument.startswith("--plugin=") else [argument]


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if not leads():
        sys.stdout = io.StringIO()
    try:
        for file in _plugin_files(sys.argv[1:] if arguments is None else arguments):
            add_plugin(file)
        app = make_app()
        for plugin in (each for each in installed().plugins if each.error):
            print(f"The plugin '{plugin.name}' is left out: {plugin.error}", file=sys.stderr)
        app(arguments, prog_name="shiftkit")
    except (ShiftkitError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
