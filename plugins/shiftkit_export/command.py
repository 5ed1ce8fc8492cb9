from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

import shiftkit_export
from shiftkit import Description
from shiftkit_export import Format


def export(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder, or any other model.")],
    format: Annotated[Format, Option(help="What to write.")],
    out: Annotated[Path, Option(metavar="PATH", help="A file, or for a bundle a folder.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out.")] = False,
    **described: Unpack[Description],
) -> None:
    """Write a run's model as ONNX, a state dict or an offline bundle."""
    exported = shiftkit_export.export(run, format=format, out=out, overwrite=overwrite, **described)
    for path in exported.paths:
        print(f"Saved {path}")
    if exported.usage:
        print(exported.usage)
    if exported.difference is not None:
        print(f"Checked: its probabilities are within {exported.difference:.0e} of the run's.")
