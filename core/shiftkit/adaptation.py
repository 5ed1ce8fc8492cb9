"""`adapt`: a source-free recipe, run from any model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import copytree, ignore_patterns, rmtree
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Unpack

import tomli_w

from shiftkit import api
from shiftkit.api import PathLike
from shiftkit.discovery.catalog import installed
from shiftkit.errors import ShiftkitError
from shiftkit.importing.description import Description
from shiftkit.launch import leads
from shiftkit.models import AnyModel, open_model
from shiftkit.progress import Progress
from shiftkit.recipe import files
from shiftkit.recipe.plan import Assignments
from shiftkit.recipe.shares import read_shares, with_shares
from shiftkit.runs.folder import OWN_FOLDER, RunFolder, replacing

if TYPE_CHECKING:
    from shiftkit.runs.stored import Run

DEFAULT_RECIPE = "shiftkit:safe"
# Where, in its folder, a run keeps the model that was imported for it.
ORIGINAL = "original"


def adapt(
    model: AnyModel,
    images: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    site: str | None = None,
    source: PathLike | None = None,
    shares: Mapping[str, float] | str | None = None,
    recipe: PathLike = DEFAULT_RECIPE,
    test: PathLike | Sequence[PathLike] | None = None,
    set: Assignments = (),
    seed: int | None = None,
    device: str | None = None,
    fast: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = True,
    **described: Unpack[Description],
) -> Run:
    """Adapts a model to unlabelled images, into `out` (by default a new folder under runs/).

    As a `site`, they join those that the model serves already. A few images of its `source` let
    a model that was trained elsewhere go on serving that too.
    """
    if resume and out is None:
        raise ShiftkitError("--resume needs --out, the folder of the run that stopped.")
    folder = RunFolder.unused("adapted") if out is None else RunFolder(Path(out))
    folder.check_free(overwrite, resume)
    files.locate(recipe, installed())
    shown = Progress(progress)
    start = open_model(model, described, device or "auto", shown, images)
    if shares:
        set = with_shares(set, read_shares(shares, start.classes), api.check(recipe))

    from shiftkit.importing import opening
    from shiftkit.importing.imported import Imported

    if not isinstance(start, Imported):
        opening.introduce(start, shown)
    with (
        _as_folder(start, folder) as earlier,
        start.lending(),
    ):
        return api.run(
            recipe,
            from_run=earlier,
            target=images,
            site=site,
            source_sample=source,
            test=test,
            set=set,
            seed=seed,
            device=device,
            fast=fast or None,
            out=folder.path,
            overwrite=overwrite,
            resume=resume,
            progress=progress,
        )


@contextmanager
def _as_folder(model: Run, out: RunFolder) -> Iterator[Path]:
    """A run folder that holds `model`. One that was imported is kept inside the new run's."""
    from shiftkit.importing.imported import Imported

    kept, draft = out.path / ORIGINAL, out.path / f".{ORIGINAL}"
    if not isinstance(model, Imported) and model.folder.resolve() != kept.resolve():
        yield model.folder
        return
    if not leads():
        with TemporaryDirectory() as scratch:
            model.save(scratch)
            yield Path(scratch)
        return
    RunFolder(kept).check_free(overwrite=True)
    rmtree(draft, ignore_errors=True)
    try:
        if isinstance(model, Imported):
            model.save(draft)
        else:  # it would go with the run that is replaced
            copytree(kept, draft, ignore=ignore_patterns(OWN_FOLDER))
        yield draft
        out.subfolder(ORIGINAL)
        for file in draft.iterdir():
            file.replace(kept / file.name)
    finally:
        rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            out.path.rmdir()  # only if the run never started
    tables = files.read_toml(out.recipe) | {"from": ORIGINAL}
    with replacing(out.recipe) as recipe:
        recipe.write_text(tomli_w.dumps(tables), encoding="utf-8")
