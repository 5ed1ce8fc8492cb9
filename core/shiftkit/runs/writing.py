"""Taking a folder for a run, under the rule that nothing in it is lost unasked."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from shiftkit.errors import ShiftkitError
from shiftkit.runs.folder import FILES, OWN_FOLDER, RunFolder


@contextmanager
def writing(folder: RunFolder, overwrite: bool, resume: bool) -> Iterator[RunFolder]:
    """Yields the folder to write in. A finished run stays whole until the one beside it is."""
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.path / ".lock", blocking=False).acquire()
    except Timeout:
        raise ShiftkitError(f"another run has taken {folder.path}. Choose another --out.") from None
    with lock:
        folder.check_free(overwrite, resume)
        draft = folder.draft(overwrite)
        if not resume:
            _clear(draft.path)
        for leftover in draft.path.glob(".*.partial"):
            leftover.unlink()
        try:
            yield draft
        except BaseException:
            if draft is not folder and not draft.checkpoint.exists():
                shutil.rmtree(draft.path, ignore_errors=True)
            raise
        draft.checkpoint.unlink(missing_ok=True)
        if draft is not folder:
            _take_the_place(draft, folder)


def finish_replacing(folder: RunFolder) -> None:
    """Puts a finished draft in its place, after a crash."""
    with writing(folder, overwrite=False, resume=True):
        pass


def _take_the_place(draft: RunFolder, folder: RunFolder) -> None:
    """The draft stays whole until the end, so that after a crash this can be done again."""
    _clear(folder.path)
    for marker in draft.path.glob(f"*/{OWN_FOLDER}"):
        folder.subfolder(marker.parent.name)
    shutil.copytree(draft.path, folder.path, dirs_exist_ok=True, copy_function=link)
    draft.manifest.unlink()  # or what a crash leaves of the draft would pass for the whole
    shutil.rmtree(draft.path)


def link(file: str | Path, destination: str | Path) -> None:
    """A copy that takes no space, for a file that is only ever replaced whole."""
    Path(destination).unlink(missing_ok=True)
    try:
        os.link(file, destination)
    except OSError:  # a file system without links
        shutil.copy2(file, destination)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _clear(path: Path) -> None:
    """Deletes a run's own files. The user's stay."""
    for marker in list(path.glob(f"*/{OWN_FOLDER}")):
        if not marker.parent.is_symlink():
            for each in set(marker.parent.iterdir()) - {marker}:  # what a crash leaves is marked
                _delete(each)
        _delete(marker.parent)
    for name in FILES:
        (path / name).unlink(missing_ok=True)
