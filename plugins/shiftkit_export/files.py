"""What the formats share: where a file may go, what it says of itself, and how close it must be."""

import json
from dataclasses import dataclass
from pathlib import Path

import shiftkit
from shiftkit import ShiftkitError, some_of

# Between the probabilities of the run and of the export. Rounding alone gives about 1e-6.
TOLERANCE = 1e-3
PROBES = 7


@dataclass(frozen=True)
class Exported:
    paths: list[Path]
    # The largest difference from the run's probabilities that the check found.
    difference: float | None = None
    # How to feed it, and what comes out.
    usage: str = ""


def require_free(path: Path, run: shiftkit.Run, overwrite: bool) -> None:
    if path.is_dir():
        raise ShiftkitError(f"--out {path} is a folder. Name a file.")
    if not path.exists():
        return
    if run.folder.resolve() in (path.resolve(), *path.resolve().parents) and (
        path.name == "model.safetensors" or run.folder.is_file()
    ):
        raise ShiftkitError(f"{path} is the model that is being exported. Choose another --out.")
    if not overwrite:
        raise ShiftkitError(f"{path} exists. Choose another --out, or add --overwrite.")


def metadata(run: shiftkit.Run) -> dict[str, str]:
    """JSON under each key. `mean` and `std` are given whether or not the file applies them."""
    own = run.preprocessing
    preprocessing = {
        "channels": "RGB" if own.channels == 3 else "grey",
        "resize": own.resize,
        "resize_to": own.stored_size,
        "interpolation": own.interpolation,
        "size": own.size,
        "rounding": own.rounding,
        "mean": own.mean,
        "std": own.std,
    }
    return {"classes": json.dumps(run.answers), "preprocessing": json.dumps(preprocessing)}


def outputs_in_words(run: shiftkit.Run) -> str:
    return some_of((f"{number}={name}" for number, name in enumerate(run.answers)), 20)
