"""The files of a run folder."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Self

from shiftkit.errors import ShiftkitError

FORMAT = 1
FILES = (
    "checkpoint.safetensors",
    "model.safetensors",
    "looks.safetensors",
    "metrics.json",
    "log.jsonl",
    "report.html",
    "recipe.toml",
    "manifest.json",
)
# The file that marks a subfolder as the run's and not the user's.
OWN_FOLDER = ".shiftkit"
# In a run with sites, the name of the model that each new one starts from.
ORIGINAL_SITE = "source"
# The name that a model which was adapted as no site gets, once another is added.
UNNAMED_SITE = "unnamed"
# The subfolders that hold other runs: the model before any adaptation, and the earlier sites.
ORIGINAL, SITES = "original", "sites"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def _is_empty(path: Path) -> bool:
    return path.is_dir() and all(each.name.startswith(".") for each in path.iterdir())


def run_subfolder(run: Path, name: str) -> Path:
    """A folder for a plugin's files within a run's, which goes when the run is replaced."""
    return RunFolder(run).subfolder(name)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        self.manifest = path / "manifest.json"
        self.recipe = path / "recipe.toml"
        self.log = path / "log.jsonl"
        self.metrics = path / "metrics.json"
        self.weights = path / "model.safetensors"
        self.looks = path / "looks.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"

    @classmethod
    def unused(cls, name: str) -> Self:
        paths = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
        return cls(next(path for path in paths if not path.exists()))

    def subfolder(self, name: str) -> Path:
        """A folder of the run's own, which goes when the run is replaced."""
        (self.path / name).mkdir(parents=True, exist_ok=True)
        (self.path / name / OWN_FOLDER).touch()
        return self.path / name

    def site_folders(self, manifest: Mapping[str, Any]) -> dict[str, RunFolder]:
        """By name, if the run has sites. The last is the run's own."""
        if "sites" not in manifest:
            return {}
        *others, own = manifest["sites"]
        inner = {name: RunFolder(self.path / SITES / str(n)) for n, name in enumerate(others)}
        return inner | {own: self}

    def original(self) -> RunFolder:
        """Its model before any adaptation, which is its own unless it keeps another."""
        is_kept = (self.path / ORIGINAL / OWN_FOLDER).exists()
        return RunFolder(self.path / ORIGINAL) if is_kept else self

    def check_subfolder_free(self, name: str) -> None:
        path = self.path / name
        if path.exists() and not (path / OWN_FOLDER).exists() and not _is_empty(path):
            raise ShiftkitError(f"the run needs the name {path}, which is not its own. Move it.")

    def holds(self, other: RunFolder) -> bool:
        return other.path.resolve().is_relative_to(self.path.resolve())

    def write_recipe(self, text: str) -> None:
        with replacing(self.recipe) as draft:
            draft.write_text(text, encoding="utf-8")

    def is_finished(self) -> bool:
        return "sha256" in (self.find_manifest() or ())

    def draft(self, overwrite: bool) -> RunFolder:
        """Where a run is written: here, or beside a finished one that it is to replace."""
        beside = RunFolder(self.path / ".next")
        replaces = overwrite and self.is_finished()
        return beside if replaces or beside.find_manifest() else self

    def check_free(self, overwrite: bool, resume: bool = False) -> None:
        nearest = next(each for each in (self.path, *self.path.parents) if each.exists())
        if not nearest.is_dir():
            raise ShiftkitError(f"{nearest} is a file. Choose another --out.")
        if self.find_manifest() or self.draft(False).find_manifest():
            if self.is_finished() and not (overwrite or resume):
                raise ShiftkitError(
                    f"{self.path} already holds a run. Choose another --out, or add --overwrite."
                )
            if not (overwrite or resume):
                raise ShiftkitError(
                    f"{self.path} already holds a run that stopped or is still going. Choose "
                    "another --out, or add --resume or --overwrite."
                )
        elif self.path.exists() and not _is_empty(self.path):
            raise ShiftkitError(
                f"{self.path} holds files that are not a run. Choose an empty or new --out."
            )

    def read_manifest(self) -> dict[str, Any]:
        """The manifest of a finished run that this version can open."""
        if not self.path.exists():
            raise ShiftkitError(f"there is no run folder {self.path}. Check the path.")
        manifest = self.find_manifest()
        if manifest is None:
            raise ShiftkitError(
                f"{self.path} is not a run folder: it has no readable manifest.json. "
                "Give the --out of a `shiftkit run`."
            )
        if manifest["shiftkit_format"] > FORMAT:
            raise ShiftkitError(
                f"{self.path} is in format {manifest['shiftkit_format']}, and this shiftkit reads "
                f"up to {FORMAT}. Upgrade shiftkit."
            )
        if "sha256" not in manifest:
            raise ShiftkitError(f"the run in {self.path} has not finished. Wait, or --resume it.")
        for path in (self.weights, self.recipe, self.metrics):
            if not path.is_file():
                raise ShiftkitError(f"{path} is missing. Copy the whole run folder.")
        return manifest

    def find_manifest(self) -> dict[str, Any] | None:
        try:
            manifest = json.loads(self.manifest.read_bytes())
        except FileNotFoundError, NotADirectoryError, ValueError:
            return None
        is_ours = isinstance(manifest, dict) and isinstance(manifest.get("shiftkit_format"), int)
        return manifest if is_ours else None
