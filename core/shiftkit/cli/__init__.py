"""The command line: a thin layer over the verbs in `shiftkit`."""

import io
import sys
from collections.abc import Callable

import typer

from shiftkit.cli import browse, verbs
from shiftkit.discovery.catalog import installed
from shiftkit.errors import ShiftkitError


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Adapt image classifiers to new domains. Start with `shiftkit run demo`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    own: list[Callable[..., None]] = [verbs.run, verbs.predict, verbs.evaluate, verbs.check]
    own += [browse.parts, browse.plugins]
    offered = [command for plugin in installed().plugins for command in plugin.commands]
    taken = {command.__name__ for command in own}
    for command in (*own, *(each for each in offered if each.__name__ not in taken)):
        app.command()(command)
    app.add_typer(browse.recipes, name="recipes")
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        make_app()(arguments, prog_name="shiftkit")
    except (ShiftkitError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
