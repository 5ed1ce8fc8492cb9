"""The installed plugins, and which of them a name means."""

import json
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from shiftkit.discovery import loose_files, registry
from shiftkit.discovery.plugin import BUNDLED, Plugin, canonical
from shiftkit.errors import ShiftkitError, did_you_mean
from shiftkit.recipe.spec import Spec
from shiftkit.recipe.table import FileText


class Catalog:
    def __init__(self) -> None:
        self.plugins: list[Plugin] = []

    def add(self, plugin: Plugin, import_module: Callable[[], object]) -> None:
        plugin.load(import_module)
        self.include(plugin)

    def include(self, plugin: Plugin) -> None:
        """Adds a plugin that is loaded, under a name of its own so that `NAME:part` is clear."""
        taken = {each.name for each in self.plugins}
        if plugin.name in taken:
            plugin.name = plugin.origin
        while plugin.name in taken:
            plugin.name += "-2"
        self.plugins.append(plugin)

    def part(self, name: str) -> type[Spec]:
        return self.owner("parts", name).parts[short_name(name)]

    def recipe(self, name: str) -> Path:
        return self.owner("recipes", name).recipes[short_name(name)]

    def verb(self, name: str) -> Callable[..., Any]:
        return self.owner("verbs", name).verbs[short_name(name)]

    def parts(self, kind: type[Spec] = Spec) -> dict[str, type[Spec]]:
        return {name: spec for name, spec in self.offers("parts").items() if issubclass(spec, kind)}

    def offers(self, section: str) -> dict[str, Any]:
        """All "parts", "recipes", "commands" or "verbs". Names that clash are `plugin:name`."""
        counts = Counter(name for plugin in self.plugins for name in getattr(plugin, section))
        return {
            name if counts[name] == 1 else f"{plugin.name}:{name}": item
            for plugin in self.plugins
            for name, item in getattr(plugin, section).items()
        }

    def plugin_of(self, spec: Spec) -> Plugin:
        return next(each for each in self.plugins if type(spec) in each.parts.values())

    def origin(self, spec: Spec) -> str:
        """Where the part comes from, for the manifest."""
        return self.plugin_of(spec).origin

    def lasting_name(self, name: str) -> str:
        """A part's name as a run stores it. There, a bare name that clashes is the bundled part."""
        owner, short = self.owner("parts", name), short_name(name)
        clashes = sum(short in plugin.parts for plugin in self.plugins) > 1
        return f"{owner.name}:{short}" if clashes and owner.origin != BUNDLED else short

    def named_by(self, spec: Spec, name: str) -> str:
        """The full name of the part that a spec's own code calls `name`."""
        return f"{self.owner('parts', name, self.plugin_of(spec)).name}:{short_name(name)}"

    def owner(self, section: str, name: str, author: Plugin | None = None) -> Plugin:
        """The plugin that `name` or `package:name` means.

        A later plugin cannot take a name from a run, or from the plugin that wrote it.
        """
        prefix, _, short = name.rpartition(":")
        owners = [plugin for plugin in self.plugins if short in getattr(plugin, section)]
        folder = name.folder if isinstance(name, FileText) else None
        run = _origins_of_run(folder) if folder and section == "parts" else None
        origin = (run or {}).get(name)
        if prefix:
            by_name = [each for each in owners if each.name == prefix]
            owners = by_name or [each for each in owners if each.origin == canonical(prefix)]
        if origin and not loose_files.is_loose(origin):  # no other package may stand in for it
            owners = [each for each in owners if each.origin == origin]
        if not owners:
            raise ShiftkitError(self._missing(section, name, origin))
        if len(owners) == 1:
            return owners[0]

        if run is not None or section == "verbs":
            meant = [origin or BUNDLED]
        elif author := author or self._with_recipes_in(folder):
            meant = [author.origin, BUNDLED, *author.requirements()]
        else:
            meant = []
        for preferred in meant:
            if len(chosen := [each for each in owners if each.origin == preferred]) == 1:
                return chosen[0]
        sides = " and by ".join(each.origin for each in owners)
        choices = " or ".join(f"'{each.name}:{short}'" for each in owners)
        raise ShiftkitError(f"'{short}' is offered by {sides}. Write {choices}.")

    def _with_recipes_in(self, folder: Path | None) -> Plugin | None:
        for plugin in (each for each in self.plugins if each.distribution):
            if any(path.resolve().parent == folder for path in plugin.recipes.values()):
                return plugin
        return None

    def _missing(self, section: str, name: str, origin: str | None) -> str:
        short, offered = short_name(name), self.offers(section)
        broken = {plugin.name: plugin.error for plugin in self.plugins if plugin.error}
        listed = registry.entry_with(section, short)
        others = [each for each in offered if short_name(each) == short]
        if listed and listed.name in broken:
            remedy = f"Its plugin '{listed.name}' failed to load: {broken.pop(listed.name)}"
        elif origin and loose_files.is_loose(origin):
            remedy = (
                f"The run had it from {origin}, and holds no code. "
                "Add --plugin FILE.py, or in Python register it first."
            )
        elif listed and not others:
            remedy = f"It comes with `{listed.install}`."
        elif origin:
            remedy = f"The run had it from the package {origin}. Install that."
        elif others:
            remedy = f"Did you mean '{others[0]}'?"
        else:
            remedy = did_you_mean(short, offered)
        if broken:
            remedy += f" Failed to load: {', '.join(broken)} (see `shiftkit plugins`)."
        return f"there is no {section[:-1]} '{name}'. {remedy}"


def short_name(name: str) -> str:
    """`package:name` without the package."""
    return name.rpartition(":")[2]


def _origins_of_run(folder: Path) -> dict[str, str] | None:
    """Where each part of the run in `folder` came from. None if it holds no run."""
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
    except OSError, ValueError:
        return None
    is_run = isinstance(manifest, dict) and "shiftkit_format" in manifest
    return manifest.get("parts", {}) if is_run else None


@cache
def installed() -> Catalog:
    """Every plugin in the entry-point group `shiftkit`, bundled ones first, then loose files."""
    catalog = Catalog()
    # pluggy's own loader stops at the first broken plugin, and skips a repeated name silently.
    found = [
        (Plugin(point.name, point.dist.name, point.dist.version), point)
        for point in entry_points(group="shiftkit")
        if point.dist
    ]
    found.sort(key=lambda each: (each[0].origin != BUNDLED, each[0].name, each[0].origin))
    for plugin, point in found:
        catalog.add(plugin, point.load)
    for path in loose_files.listed():
        catalog.add(Plugin(path.stem, file=path), partial(loose_files.execute, path))
    return catalog
