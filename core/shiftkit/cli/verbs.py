"""The commands that run and check recipes."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import shiftkit
from shiftkit.cli import tables

RecipeName = Annotated[
    str, Argument(metavar="RECIPE", help="A name from `shiftkit recipes`, or a TOML file.")
]
Source = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="Labelled images: class folders or a list. Can be repeated."),
]
Target = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="Images to adapt to; labels only score. Can be repeated."),
]
Test = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="Labelled images for scoring only. Can be repeated."),
]
Backbone = Annotated[
    str | None, Option(metavar="NAME", help="A pretrained model's name, or a backbone part.")
]
ImageSize = Annotated[int | None, Option(metavar="N", help="The side of the backbone's input.")]
Device = Annotated[str | None, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes every random choice.")]
FromRun = Annotated[
    Path | None,
    Option("--from", metavar="RUN", help="A finished run to adapt, or to give its next task."),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Changes a key of the recipe. Can be repeated."),
]
Fast = Annotated[
    bool, Option("--fast", help="Take the recipe's shortcuts, which change its mathematics.")
]
Resume = Annotated[bool, Option("--resume", help="Carry on the run that stopped in --out.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]


def run(
    recipe: RecipeName,
    source: Source = None,
    target: Target = None,
    test: Test = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. By default, a new one in runs/.")
    ] = None,
    backbone: Backbone = None,
    image_size: ImageSize = None,
    device: Device = None,
    seed: Seed = None,
    from_run: FromRun = None,
    fast: Fast = False,
    assignments: Assignments = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    resume: Resume = False,
    shared: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keeps source stages for other runs that have them."),
    ] = None,
) -> None:
    """Run a recipe, and save its model and scores."""
    finished = shiftkit.run(
        recipe,
        source=source or None,
        target=target or None,
        test=test or None,
        out=out,
        backbone=backbone,
        image_size=image_size,
        device=device,
        seed=seed,
        from_run=from_run,
        fast=fast or None,
        set=assignments or (),
        overwrite=overwrite,
        resume=resume,
        shared=shared,
    )
    tables.show_outcome(finished.metrics)
    print(f"Saved in {finished.folder}")


def check(
    recipe: RecipeName,
    source: Source = None,
    target: Target = None,
    test: Test = None,
    backbone: Backbone = None,
    image_size: ImageSize = None,
    device: Device = None,
    seed: Seed = None,
    from_run: FromRun = None,
    fast: Fast = False,
    assignments: Assignments = None,
) -> None:
    """Check a recipe, and show what it would run."""
    plan = shiftkit.check(
        recipe,
        source=source or None,
        target=target or None,
        test=test or None,
        backbone=backbone,
        image_size=image_size,
        device=device,
        seed=seed,
        from_run=from_run,
        fast=fast or None,
        set=assignments or (),
    )
    tables.show_plan(plan)
