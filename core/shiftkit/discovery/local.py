"""Parts with no package: from a notebook, a script or one file."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from shiftkit.discovery import loose_files
from shiftkit.discovery.catalog import installed
from shiftkit.discovery.plugin import Plugin, loading, part_name
from shiftkit.errors import ShiftkitError
from shiftkit.recipe.spec import Spec


def register[Class: type](spec: type[Spec]) -> Callable[[Class], Class]:
    """Decorates a part's class, so that recipes can name `spec`. Doing it again replaces it."""
    name = part_name(spec)

    def decorate(part: Class) -> Class:
        spec.implementation = f"{part.__module__}:{part.__qualname__}"
        # A class from a notebook or a function cannot be found again by its name.
        spec.load_class = lambda self: part  # type: ignore[method-assign]
        (loading.get() or _plugin_of(part.__module__)).parts[name] = spec
        return part

    return decorate


def _plugin_of(module: str) -> Plugin:
    file = getattr(sys.modules.get(module), "__file__", None)
    path = Path(file).resolve() if file else None
    catalog = installed()
    for plugin in catalog.plugins:
        if not plugin.distribution and plugin.file == path:
            return plugin
    catalog.include(plugin := Plugin(path.stem if path else "notebook", file=path))
    return plugin


def add_plugin(file: str | os.PathLike[str]) -> None:
    """Runs a Python file as a plugin, for this process and those that it starts."""
    path = Path(file).expanduser().resolve()
    if path.suffix != ".py" or not path.is_file():
        raise ShiftkitError(f"--plugin {file}: there is no such .py file. Check the path.")
    catalog, plugin = installed(), Plugin(path.stem, file=path)
    plugin.load(partial(loose_files.execute, path))
    if plugin.error:
        raise ShiftkitError(f"--plugin {file}: {plugin.error}")
    catalog.plugins = [each for each in catalog.plugins if each.file != path]
    catalog.include(plugin)
    loose_files.remember(path)
