"""The directory of known plugins. It tells where a name comes from, and never installs."""

import tomllib
from importlib.resources import files
from typing import Any


def known_plugins() -> dict[str, dict[str, Any]]:
    return tomllib.loads((files("shiftkit") / "registry.toml").read_text(encoding="utf-8"))


def distribution_of(section: str, name: str) -> str | None:
    """What to install for `name`, which is among a plugin's "parts" or "recipes"."""
    for plugin in known_plugins().values():
        if name in plugin.get(section, ()):
            return plugin["distribution"]
    return None
