"""`adapt`: a source-free recipe, run from any model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Unpack

from shiftkit import api
from shiftkit.api import PathLike
from shiftkit.discovery.catalog import installed
from shiftkit.errors import ShiftkitError
from shiftkit.importing.description import Description
from shiftkit.models import AnyModel, open_model, run_folder
from shiftkit.progress import Progress
from shiftkit.recipe import files
from shiftkit.recipe.plan import Assignments
from shiftkit.recipe.shares import read_shares, with_shares
from shiftkit.runs.folder import RunFolder
from shiftkit.runs.writing import finish_replacing

if TYPE_CHECKING:
    from shiftkit.runs.stored import Run

DEFAULT_RECIPE = "shiftkit:safe"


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
    if resume and _was_replacing_its_model(folder, model):
        finish_replacing(folder)
        overwrite = False
    start = open_model(model, described, device or "auto", shown, images)
    if shares:
        set = with_shares(set, read_shares(shares, start.classes), api.check(recipe))

    from shiftkit.importing import opening
    from shiftkit.importing.imported import Imported

    if not isinstance(start, Imported):
        opening.introduce(start, shown)
    with _as_folder(start) as earlier, start.lending():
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
def _as_folder(model: Run) -> Iterator[Path]:
    """A run folder that holds `model`, for as long as the new run needs to take its copy."""
    from shiftkit.importing.imported import Imported

    if isinstance(model, Imported):
        with TemporaryDirectory() as scratch:
            model.save(scratch)
            yield Path(scratch)
    else:
        yield model.folder


def _was_replacing_its_model(out: RunFolder, model: AnyModel) -> bool:
    """Whether a run in place had finished, and stopped as it took the place of its own start."""
    draft, start = out.draft(overwrite=False), run_folder(model)
    return start is not None and out.holds(start) and draft is not out and draft.is_finished()
