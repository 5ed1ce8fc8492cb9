"""What parts leave in a run folder beside their state: pictures, and files for other libraries."""

import re
from collections.abc import Sequence

import torch

from shiftkit.engine.model import Model
from shiftkit.progress import Progress
from shiftkit.runs.folder import RunFolder
from shiftkit.seeds import reseed


@torch.no_grad()
def write_outputs(folder: RunFolder, models: Sequence[Model]) -> None:
    for model in models:
        model.set_training(())
        for name, part in model.parts.items():
            own = _file_name(name if len(models) == 1 else f"{name} {model.member}")
            try:
                if part.defines("export"):
                    part.export(folder.subfolder("exported") / own)
                reseed(model.recipe.seed, model.member, name, "pictures")
                for title, picture in part.pictures().items():
                    picture.save(folder.subfolder("pictures") / f"{_file_name(title)} ({own}).png")
            except Exception as error:  # it must not cost the user what was trained
                Progress().say(f"The part '{name}' could not write its files: {error!r}")


def _file_name(text: str) -> str:
    return re.sub(r'[\\/:*?"<>|\s]+', " ", text).strip(" .")
