"""`shiftkit generate`, a thin layer over its twin in Python."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from shiftkit_t2i import verb


def generate(
    run: Annotated[Path, Argument(metavar="RUN", help="A run that trained an adapter.")],
    condition: Annotated[
        list[str],
        Option(metavar="IMAGES", help="A folder, a list or one image; or one for each adapter."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Gets a PNG named after each condition.")],
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="By default, each condition's own caption.")
    ] = None,
    adapter: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A further adapter: a run, a diffusers folder or a hub id."),
    ] = None,
    weight: Annotated[
        list[float] | None, Option(metavar="W", help="One for each adapter, the run's own first.")
    ] = None,
    until: Annotated[
        float | None, Option(metavar="SHARE", help="Steer only this first share of the steps.")
    ] = None,
    maps: Annotated[
        bool, Option("--maps", help="The conditions are maps already: extract nothing from them.")
    ] = False,
    domain: Annotated[
        int | None,
        Option(metavar="N", help="Whose look a small denoiser draws, from 0. By default the last."),
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Sampling steps.")] = None,
    guidance: Annotated[
        float | None, Option(metavar="SCALE", help="Of classifier-free guidance.")
    ] = None,
    negative_prompt: Annotated[
        str | None, Option(metavar="TEXT", help="What to guide away from.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Image k starts from the noise of N + k.")] = 0,
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")] = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files in --out.")] = False,
) -> None:
    """Generate images that follow the edges, colours or maps of others."""
    paths = verb.generate(
        run,
        condition,
        out=out,
        prompt=prompt,
        adapters=adapter or (),
        weights=weight or (),
        until=until,
        maps=maps,
        domain=domain,
        steps=steps,
        guidance=guidance,
        negative_prompt=negative_prompt,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    typer.echo(f"Wrote {len(paths)} images in {out}", err=True)
