"""One plugin: where it comes from, and what its module offers."""

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import requires
from pathlib import Path
from traceback import extract_tb
from typing import Any

import pluggy

from shiftkit.discovery import hooks
from shiftkit.errors import ShiftkitError
from shiftkit.recipe.spec import Spec

BUNDLED = "shiftkit"
SECTIONS = ("parts", "recipes", "commands", "verbs")

# The plugin whose module is being imported, which gets what the module registers.
loading: ContextVar[Plugin | None] = ContextVar("loading", default=None)


def canonical(distribution: str) -> str:
    """pip takes `My_Plugin` and `my-plugin` for one name."""
    return re.sub(r"[-_.]+", "-", distribution).lower()


@dataclass
class Plugin:
    name: str
    distribution: str = ""
    version: str = ""
    # Of a plugin with no package.
    file: Path | None = None
    parts: dict[str, type[Spec]] = field(default_factory=dict)
    recipes: dict[str, Path] = field(default_factory=dict)
    commands: dict[str, Callable[..., None]] = field(default_factory=dict)
    verbs: dict[str, Callable[..., Any]] = field(default_factory=dict)
    observe: Callable[..., object] | None = None
    error: str | None = None

    @property
    def origin(self) -> str:
        """What runs and messages call the place that its parts come from."""
        return canonical(self.distribution) or (self.file.name if self.file else "a notebook")

    def requirements(self) -> list[str]:
        """The distributions that it depends on."""
        lines = requires(self.distribution) if self.distribution else None
        return [canonical(re.split(r"[^\w.-]", line)[0]) for line in lines or ()]

    def load(self, import_module: Callable[[], object]) -> None:
        """Asks its module what it offers. If that fails, it keeps the error and offers nothing."""
        try:
            # What it prints must not end up in a command's JSON.
            with loading.set(self), redirect_stdout(sys.stderr):
                self._ask(import_module())
        except (Exception, SystemExit) as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        ours = isinstance(error, ShiftkitError)
        self.error = str(error) if ours else f"{type(error).__name__}: {error}"
        frames = extract_tb(error.__traceback__)
        if lines := [frame.lineno for frame in frames if frame.filename == str(self.file)]:
            self.error += f" (line {lines[-1]})"
        self.parts, self.recipes, self.commands, self.verbs, self.observe = {}, {}, {}, {}, None

    def _ask(self, module: object) -> None:
        # A file of the user's own is taken to be written for the shiftkit that they have.
        unstated = None if self.distribution else hooks.INTERFACE
        self._check_interface(getattr(module, "SHIFTKIT_INTERFACE", unstated))
        # Alone in a manager, its answers and its faults can be told from other plugins'.
        alone = pluggy.PluginManager("shiftkit")
        alone.add_hookspecs(hooks)
        alone.register(module)
        alone.check_pending()
        parts, recipes, commands, verbs = (
            [item for answer in getattr(alone.hook, f"shiftkit_{section}")() for item in answer]
            for section in SECTIONS
        )
        self.parts |= _by_name(parts, part_name)
        self.recipes = _by_name(sorted(map(Path, recipes)), lambda path: path.stem)
        self.commands = _by_name(commands, lambda command: command.__name__.replace("_", "-"))
        self.verbs = _by_name(verbs, lambda verb: verb.__name__)
        self.observe = alone.hook.shiftkit_observe

    def _check_interface(self, stated: object) -> None:
        if not isinstance(stated, int):
            raise ShiftkitError(
                f"it states no interface. Add `SHIFTKIT_INTERFACE = {hooks.INTERFACE}` to it."
            )
        if stated != hooks.INTERFACE:
            raise ShiftkitError(
                f"its SHIFTKIT_INTERFACE is {stated}, and this shiftkit's is {hooks.INTERFACE}. "
                f"Upgrade {'shiftkit' if stated > hooks.INTERFACE else self.origin}."
            )


def part_name(spec: object) -> str:
    """The name that recipes know a spec class by."""
    if not (isinstance(spec, type) and issubclass(spec, Spec) and hasattr(spec, "kind")):
        raise ShiftkitError(f"{spec!r} is not a spec class, such as a subclass of LossSpec.")
    name = spec.registered_name()
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
        raise ShiftkitError(
            f'{spec.__name__} needs a name with no space or colon, as in `use: str = "my-part"`.'
        )
    return name


def _by_name[Item](items: Iterable[Item], name_of: Callable[[Item], str]) -> dict[str, Item]:
    named: dict[str, Item] = {}
    for item in items:
        if named.setdefault(name := name_of(item), item) != item:
            raise ShiftkitError(f"it offers '{name}' twice. Rename one.")
    return named
