"""Any model that a verb takes, as a `Run`."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from torch import nn

from shiftkit.discovery.catalog import Catalog
from shiftkit.engine.device import choose_device, tuned_and_repeatable
from shiftkit.errors import ShiftkitError, refuse, some_of
from shiftkit.importing import readings
from shiftkit.importing.description import Description
from shiftkit.importing.expected import Expected
from shiftkit.importing.imported import Imported
from shiftkit.parts.network import lending
from shiftkit.progress import Progress
from shiftkit.runs.stored import Run

CLASSES_SHOWN = 40


def import_model(
    model: str | nn.Module,
    described: Description,
    expected: Expected | None,
    catalog: Catalog,
    device: str,
    progress: Progress,
) -> Imported:
    chosen = choose_device(device)
    module = unwrapped(model) if isinstance(model, nn.Module) else None
    origin = model if isinstance(model, str) else type(module).__name__
    with tuned_and_repeatable(chosen), lent(module):
        if module is not None:
            found = [readings.read_module(module, described, catalog)]
        elif os.path.isfile(origin):
            found = readings.read_checkpoint(Path(origin), described, catalog)
        else:
            found = [readings.read_published(origin, described, catalog)]
        models = [Imported(each, origin, catalog, chosen) for each in found]
        # The user's own answers tell two libraries' readings apart.
        if expected and len(models) > 1:
            models = [each for each in models if not expected.disagreement(each)] or models[:1]
        readings.require_one_function([each.reading for each in models])

    first, *rest = models
    progress.say(f"Read {origin}" + (f" as {first.reading.title}" if module is None else ""))
    introduce(first, progress)
    for other in (
        each.reading for each in rest if each.reading.preprocessing != first.preprocessing
    ):
        progress.say(
            f"The weights also fit {other.title}, which is usually given: "
            f"{other.preprocessing.in_words()}.\nIf that is yours, write --arch {other.title}. "
            "--expect FILE.csv checks it."
        )
    return first


def introduce(model: Run, progress: Progress) -> None:
    """Says the two things that give wrong answers, and no error, if they are wrong."""
    numbered = (f"{number}={name}" for number, name in enumerate(model.classes))
    shown = CLASSES_SHOWN if len(model.classes) <= CLASSES_SHOWN else 5
    progress.say(f"Images: {model.preprocessing.in_words()}")
    progress.say(f"Classes: {some_of(numbered, shown)}")


def require_expected(model: Run, expected: Expected, progress: Progress) -> None:
    if problem := expected.disagreement(model):
        raise ShiftkitError(
            f"the model does not give the answers in {expected.file}: {problem}\n"
            f"Its images were turned upright by any EXIF tag, and then: "
            f"{model.preprocessing.in_words()}"
        )
    progress.say(expected.agreement())


def lent(module: nn.Module | None) -> AbstractContextManager[None]:
    return lending(None if module is None else unwrapped(module))


def unwrapped(module: Any) -> nn.Module:
    """The network inside `torch.compile` or a data-parallel wrapper."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    if not isinstance(module, nn.Module):
        refuse("module", f"give an instance of nn.Module, not {module!r:.60}.")
    return unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module
