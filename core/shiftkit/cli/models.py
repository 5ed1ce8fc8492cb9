"""The commands that adapt and use a model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Unpack

import typer
from typer import Argument, Option

import shiftkit
from shiftkit.adaptation import DEFAULT_RECIPE
from shiftkit.cli import tables
from shiftkit.cli.verbs import AsJson, Assignments, Device, Fast, Resume, Seed, Test
from shiftkit.importing.description import Description

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A run folder, a classifier's folder or name on the hub, or a checkpoint with --arch.",
    ),
]
Images = Annotated[Path, Argument(metavar="IMAGES", help="A folder, a list or one image.")]


def adapt(
    model: Model,
    images: Images,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. By default, a new one in runs/.")
    ] = None,
    site: Annotated[
        str | None, Option(metavar="NAME", help="Add or refresh this site, and keep the others.")
    ] = None,
    source: Annotated[
        Path | None, Option(metavar="PATH", help="With --site: a few images of the model's source.")
    ] = None,
    shares: Annotated[
        str | None,
        Option(metavar="CLASS=SHARE,...", help="The classes' shares of IMAGES, if you know them."),
    ] = None,
    recipe: Annotated[
        str, Option(metavar="NAME", help="A recipe that needs no source, by name or path.")
    ] = DEFAULT_RECIPE,
    test: Test = None,
    assignments: Assignments = None,
    seed: Seed = None,
    device: Device = None,
    fast: Fast = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    resume: Resume = False,
    **described: Unpack[Description],
) -> None:
    """Adapt a model to unlabelled images."""
    finished = shiftkit.adapt(
        model,
        images,
        out=out,
        site=site,
        source=source,
        shares=shares,
        recipe=recipe,
        test=test or None,
        set=assignments or (),
        seed=seed,
        device=device,
        fast=fast,
        overwrite=overwrite,
        resume=resume,
        **described,
    )
    tables.show_outcome(finished.metrics)
    print(f"Saved in {finished.folder}")


def predict(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Gets path, label and confidence.")],
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    device: Device = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace --out even if it holds something else.")
    ] = False,
    **described: Unpack[Description],
) -> None:
    """Label images with a model."""
    predictions = shiftkit.predict(
        model,
        images,
        out=out,
        probabilities=probabilities,
        overwrite=overwrite,
        device=device or "auto",
        **described,
    )
    labelled = len(predictions) - len(predictions.unreadable)
    typer.echo(f"Labelled {labelled} of {len(predictions)} images in {out}", err=True)
    for path, reason in predictions.unreadable.items():
        typer.echo(f"Error: {path}: {reason}", err=True)
    if predictions.unreadable:
        raise typer.Exit(1)


def evaluate(
    model: Model,
    images: Images,
    device: Device = None,
    as_json: AsJson = False,
    **described: Unpack[Description],
) -> None:
    """Score a model on labelled images."""
    scores = asdict(shiftkit.evaluate(model, images, device=device or "auto", **described))
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        tables.show_scores(scores)
