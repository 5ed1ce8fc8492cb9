"""Hashes of what decides a run's result: its recipe, its files and its parts' source."""

import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from shiftkit.data.metadata import heading
from shiftkit.data.survey import Survey
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.spec import Spec

LIBRARIES = (
    *("torch", "torchvision", "numpy", "pillow"),
    *("timm", "open-clip-torch", "transformers", "diffusers"),
)
IMPORTED = re.compile(rb"^\s*(?:from|import) (\w+)", re.MULTILINE)
# Code with no file may have changed since any other process ran it.
THIS_PROCESS = uuid.uuid4().hex


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(plan: Plan, survey: Survey) -> str:
    recipe = plan.recipe
    tables = recipe.to_tables() | {"description": ""}
    listings = [each for group in survey.listings.values() for each in group]
    images = [
        (_contents(image) if isinstance(image, str) else None, label)
        for listing in listings
        for image, label in zip(listing.images, listing.labels, strict=True)
    ]
    columns = [heading(name) for name in recipe.data.maps]
    extras = [
        (record.cells, [_contents(record.file(each)) for each in columns if each in record.cells])
        for listing in listings
        for record in listing.records
    ]
    domains = recipe.data.source + recipe.data.target + recipe.data.test
    specs = [*recipe.specs().values(), *(each for each in domains if isinstance(each, Spec))]
    return digest(tables, images, extras, files_named(tables), source_code(specs))


def files_named(tables: object) -> list[tuple[str, str | None]]:
    """The hash of each file that the tables name, or that lies in a folder that they name."""
    return [(path, _contents(path)) for text in _texts(tables) for path in _files_at(text)]


def source_code(specs: Iterable[Spec]) -> str:
    """A hash of the core, the specs' packages, the plugins that those import, and the libraries."""
    modules = [name for spec in specs for name in _modules_of(spec)]
    packages = list(dict.fromkeys(["shiftkit", *(name.partition(".")[0] for name in modules)]))
    hashes = {}
    for package in packages:
        hashes[package], imported = _package(package)
        packages += sorted(imported - set(packages))
    # Without their names, which for a `--plugin` file can differ between processes.
    return digest(sorted(hashes.values()), list(map(_version, LIBRARIES)))


def _modules_of(spec: Spec) -> tuple[str, str]:
    return type(spec).__module__, spec.implementation.partition(":")[0]


def _package(name: str) -> tuple[str, set[str]]:
    """A hash of its source, and the plugins that it imports. A lone file adds its neighbours."""
    # A script or a `--plugin` file has a path and no spec, and a notebook has neither.
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = found.origin if (found := find_spec(name)) else None
    if origin is None or not (path := Path(origin)).is_file():
        return THIS_PROCESS, set()
    is_package = path.stem == "__init__"
    texts = [
        file.read_bytes() for file in (sorted(path.parent.rglob("*.py")) if is_package else [path])
    ]
    imported = {each.decode() for text in texts for each in IMPORTED.findall(text)}
    beside = {each for each in imported if not is_package and path.with_name(f"{each}.py").exists()}
    plugins = {each for each in imported if each.startswith("shiftkit_")}
    return hashlib.sha256(b"\0".join(texts)).hexdigest(), plugins | beside


@cache
def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str):
        yield value


def _files_at(text: str) -> list[str]:
    if not os.path.isabs(text) or not os.path.exists(text):
        return []
    found = [] if os.path.isdir(text) else [text]
    for folder, subfolders, names in os.walk(text):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        found += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)


def _contents(path: str) -> str | None:
    try:
        found = os.stat(path)
        return _hash_as_of(path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    except OSError:  # the run itself will name it
        return None


@cache
def _hash_as_of(path: str, *stamp: int) -> str:
    return file_hash(Path(path))
