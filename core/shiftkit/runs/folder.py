"""The files of a run folder, and the rule that none is lost unasked."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from shiftkit.errors import ShiftkitError

FORMAT = 1
FILES = (
    "model.safetensors",
    "metrics.json",
    "log.jsonl",
    "report.html",
    "recipe.toml",
    "manifest.json",
)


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


def _move_run(folder: Path, destination: Path | None) -> None:
    """Moves a run's own files, or with no destination deletes them. The user's files stay."""
    for path in (folder / name for name in FILES if (folder / name).is_file()):
        if destination is None:
            path.unlink()
        else:
            destination.mkdir(exist_ok=True)
            path.replace(destination / path.name)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        self.manifest = path / "manifest.json"
        self.recipe = path / "recipe.toml"
        self.log = path / "log.jsonl"
        self.metrics = path / "metrics.json"
        self.weights = path / "model.safetensors"

    @classmethod
    def unused(cls, name: str) -> Self:
        paths = (Path("runs", name if n == 1 else f"{name}-{n}") for n in count(1))
        return cls(next(path for path in paths if not path.exists()))

    def check_free(self, overwrite: bool) -> None:
        nearest = next(each for each in (self.path, *self.path.parents) if each.exists())
        if not nearest.is_dir():
            raise ShiftkitError(f"{nearest} is a file. Choose another --out.")
        if (manifest := self._find_manifest()) is not None:
            if not overwrite:
                what = "a run" if "sha256" in manifest else "a run that failed or is still going"
                raise ShiftkitError(
                    f"{self.path} already holds {what}. Choose another --out, or add --overwrite."
                )
        elif self.path.exists() and any(not f.name.startswith(".") for f in self.path.iterdir()):
            raise ShiftkitError(
                f"{self.path} holds files that are not a run. Choose an empty or new --out."
            )

    @contextmanager
    def writing(self, manifest: Mapping[str, Any], recipe: str, overwrite: bool) -> Iterator[None]:
        """Takes the folder for a new run. One that it replaces comes back if the new one fails."""
        self.check_free(overwrite)
        self.path.mkdir(parents=True, exist_ok=True)
        earlier = self.path / ".replaced"
        if overwrite:
            finished = "sha256" in (self._find_manifest() or ())
            _move_run(self.path, earlier if finished else None)
        try:
            self.log.touch(exist_ok=False)
        except FileExistsError:
            raise ShiftkitError(
                f"another run has taken {self.path}. Choose another --out."
            ) from None
        try:
            write_json(self.manifest, manifest)
            self.recipe.write_text(recipe, encoding="utf-8")
            yield
        except BaseException:
            if (earlier / self.manifest.name).exists():
                _move_run(earlier, self.path)
            raise
        else:
            _move_run(earlier, None)
        finally:
            with suppress(OSError):
                earlier.rmdir()

    def read_manifest(self) -> dict[str, Any]:
        """The manifest of a finished run that this version can open."""
        if not self.path.exists():
            raise ShiftkitError(f"there is no run folder {self.path}. Check the path.")
        manifest = self._find_manifest()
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
            raise ShiftkitError(f"the run in {self.path} has not finished. Wait, or run it again.")
        for path in (self.weights, self.recipe, self.metrics):
            if not path.is_file():
                raise ShiftkitError(f"{path} is missing. Copy the whole run folder.")
        return manifest

    def _find_manifest(self) -> dict[str, Any] | None:
        try:
            manifest = json.loads(self.manifest.read_bytes())
        except FileNotFoundError, NotADirectoryError, ValueError:
            return None
        is_ours = isinstance(manifest, dict) and isinstance(manifest.get("shiftkit_format"), int)
        return manifest if is_ours else None
