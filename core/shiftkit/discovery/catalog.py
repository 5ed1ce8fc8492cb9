"""The installed plugins, and their parts and recipes by name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy

from shiftkit.discovery import hooks
from shiftkit.discovery.registry import distribution_of
from shiftkit.errors import ShiftkitError, did_you_mean
from shiftkit.recipe.spec import Spec


@dataclass
class Plugin:
    name: str
    distribution: str = ""
    version: str = ""
    parts: dict[str, type[Spec]] = field(default_factory=dict)
    recipes: dict[str, Path] = field(default_factory=dict)
    commands: list[Callable[..., None]] = field(default_factory=list)
    verbs: dict[str, Callable[..., Any]] = field(default_factory=dict)
    observe: Callable[..., object] | None = None
    error: str | None = None


class Catalog:
    def __init__(self) -> None:
        self.plugins: list[Plugin] = []

    def add(self, plugin: Plugin, load: Callable[[], object]) -> None:
        """Fills `plugin` from its module. A broken one keeps its error and offers nothing."""
        try:
            self._register(plugin, load())
        except Exception as error:
            plugin.error = f"{type(error).__name__}: {error}"
        self.plugins.append(plugin)

    def _register(self, plugin: Plugin, module: object) -> None:
        interface = getattr(module, "SHIFTKIT_INTERFACE", None)
        if interface != hooks.INTERFACE:
            raise ShiftkitError(
                f"its SHIFTKIT_INTERFACE is {interface}, and this shiftkit's is {hooks.INTERFACE}"
            )
        # Alone in a manager, its answers and its faults can be told from other plugins'.
        alone = pluggy.PluginManager("shiftkit")
        alone.add_hookspecs(hooks)
        alone.register(module)
        alone.check_pending()
        parts, recipes, commands, verbs = (
            [item for answer in hook() for item in answer]
            for hook in (
                alone.hook.shiftkit_parts,
                alone.hook.shiftkit_recipes,
                alone.hook.shiftkit_commands,
                alone.hook.shiftkit_verbs,
            )
        )
        plugin.parts = {spec.registered_name(): spec for spec in parts}
        plugin.recipes = {path.stem: path for path in sorted(recipes)}
        plugin.commands = commands
        plugin.verbs = {verb.__name__: verb for verb in verbs}
        plugin.observe = alone.hook.shiftkit_observe

    def part(self, name: str) -> type[Spec]:
        return self._find("parts", name)

    def recipe(self, name: str) -> Path:
        return self._find("recipes", name)

    def verb(self, name: str) -> Callable[..., Any]:
        return self._find("verbs", name)

    def parts(self, kind: type[Spec] = Spec) -> dict[str, type[Spec]]:
        return {
            name: spec
            for plugin in self.plugins
            for name, spec in plugin.parts.items()
            if issubclass(spec, kind)
        }

    def _find(self, section: str, name: str) -> Any:
        """Looks up `name` or `plugin:name` among the plugins' "parts", "recipes" or "verbs"."""
        owner, _, short = name.rpartition(":")
        offers = {plugin.name: getattr(plugin, section) for plugin in self.plugins}
        owners = [each for each in offers if short in offers[each] and owner in ("", each)]
        if len(owners) == 1:
            return offers[owners[0]][short]
        if owners:
            choices = " or ".join(f"'{each}:{short}'" for each in owners)
            raise ShiftkitError(f"several plugins offer '{short}'. Write {choices}.")

        known = {each for offer in offers.values() for each in offer}
        distribution = None if short in known else distribution_of(section, short)
        remedy = (
            f"It comes with `pip install {distribution}`."
            if distribution
            else did_you_mean(short, known)
        )
        if broken := [plugin.name for plugin in self.plugins if plugin.error]:
            remedy += f" Failed to load: {', '.join(broken)} (see `shiftkit plugins`)."
        raise ShiftkitError(f"there is no {section[:-1]} '{name}'. {remedy}")


@cache
def installed() -> Catalog:
    """Every plugin in the entry-point group `shiftkit`."""
    catalog = Catalog()
    # pluggy's own loader stops at the first broken plugin, and skips a repeated name silently.
    for point in sorted(entry_points(group="shiftkit"), key=lambda point: point.name):
        assert point.dist is not None
        catalog.add(Plugin(point.name, point.dist.name, point.dist.version), point.load)
    return catalog
