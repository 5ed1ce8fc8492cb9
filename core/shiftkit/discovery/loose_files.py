"""Plugins that are one Python file. Only the user names one: never a recipe or a run."""

import os
import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

# The files are kept in the environment, so that worker processes load them too.
VARIABLE = "SHIFTKIT_PLUGINS"


def listed() -> list[Path]:
    paths = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    return list(dict.fromkeys(Path(path).expanduser().resolve() for path in paths))


def remember(path: Path) -> None:
    os.environ[VARIABLE] = os.pathsep.join(map(str, dict.fromkeys([*listed(), path])))


def is_loose(origin: str) -> bool:
    """Whether a plugin's origin is a file or a notebook, rather than a package."""
    return origin.endswith(".py") or " " in origin


def execute(path: Path) -> ModuleType:
    """Imports the file afresh, under its own name unless that would hide another module."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbours
    name = path.stem.replace(".", "_")
    while not _is_free(name, path):
        name += "_"
    spec = spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    # The usual loader would leave a __pycache__, which can miss an edit made within a second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _is_free(name: str, path: Path) -> bool:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) == str(path)
    other = find_spec(name)
    return other is None or Path(other.origin or "").resolve() == path
