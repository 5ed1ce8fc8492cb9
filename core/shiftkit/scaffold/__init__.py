"""Starting a plugin: a distribution with one working part, a recipe that uses it, and tests.

`files/` has a template for each file, and `kinds/` what goes into them for each kind of part.
"""

import keyword
import os
import re
import sys
import tomllib
from importlib.metadata import metadata
from importlib.util import find_spec
from pathlib import Path
from string import Template

from shiftkit.discovery.catalog import installed
from shiftkit.discovery.hooks import INTERFACE
from shiftkit.discovery.plugin import BUNDLED, canonical
from shiftkit.errors import ShiftkitError, did_you_mean

HERE = Path(__file__).parent
FILES = {
    "pyproject.toml": "pyproject",
    "README.md": "readme",
    ".gitignore": "gitignore",
    "src/$module/__init__.py": "spec",
    "src/$module/part.py": "part",
    "src/$module/recipes/$name.toml": "recipe",
    "tests/test_$module.py": "tests",
}


def kinds() -> list[str]:
    return sorted(path.stem for path in (HERE / "kinds").glob("*.toml"))


def new_plugin(name: str, *, kind: str = "loss", within: str | os.PathLike[str] = ".") -> Path:
    """Writes the distribution `name` into a new folder of that name, and returns the folder."""
    kind = kind.lower().replace("-", "_")
    if kind not in kinds():
        raise ShiftkitError(f"--kind: there is no kind '{kind}'. {did_you_mean(kind, kinds())}")
    folder, module = Path(within, name), canonical(name).replace("-", "_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise ShiftkitError(
            f"'{name}' cannot name a package. Use letters, digits and '-', starting with a letter."
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ShiftkitError(f"{folder} exists. Choose another name, or move it.")
    part = re.sub(r"^shiftkit-(?=[a-z])", "", canonical(name))
    _check_unused(name, module, part)

    base = kind.title().replace("_", "")
    stem = part.title().replace("-", "").removesuffix(base)
    shiftkit = metadata(BUNDLED)
    words = {
        "name": name,
        "module": module,
        "part": part,
        "Part": (stem or "My") + base,
        "Kind": base,
        "kind": kind.replace("_", "-"),
        "interface": str(INTERFACE),
        "python": shiftkit["Requires-Python"],
        "version": shiftkit["Version"],
    }
    pieces = tomllib.loads((HERE / "kinds" / f"{kind}.toml").read_text(encoding="utf-8"))
    words |= {key: Template(text).substitute(words).rstrip() for key, text in pieces.items()}
    for destination, template in FILES.items():
        path = folder / Template(destination).substitute(words)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (HERE / "files" / f"{template}.txt").read_text(encoding="utf-8")
        path.write_text(Template(text).substitute(words), encoding="utf-8")
    return folder


def _check_unused(name: str, module: str, part: str) -> None:
    """Installing it must replace no package, and take no name from a plugin, recipe or part."""
    plugins = installed().plugins
    if canonical(name) != BUNDLED and any(each.origin == canonical(name) for each in plugins):
        return  # an earlier copy of this very plugin
    found = None if keyword.iskeyword(module) else find_spec(module)
    uses = {
        "a word of Python": keyword.iskeyword(module) or module in sys.stdlib_module_names,
        "an installed module": found is not None and found.origin is not None,
        "an installed plugin": any(name == each.name for each in plugins),
        "an installed recipe": any(name in each.recipes for each in plugins),
        "named like an installed part": any(part in each.parts for each in plugins),
    }
    for what in (what for what, used in uses.items() if used):
        raise ShiftkitError(f"'{name}' is {what}. Choose another name, such as my-{name}.")
