"""`shiftkit.generate`. It imports torch when it is called."""

import os
from collections.abc import Sequence
from pathlib import Path

import shiftkit
from shiftkit import ShiftkitError
from shiftkit_t2i.specs import AdapterSpec

type PathLike = str | os.PathLike[str]


def generate(
    run: PathLike,
    condition: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    prompt: str | None = None,
    adapters: PathLike | Sequence[PathLike] = (),
    weights: Sequence[float] = (),
    until: float | None = None,
    maps: bool = False,
    domain: int | None = None,
    steps: int | None = None,
    guidance: float | None = None,
    negative_prompt: str | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> list[Path]:
    """Writes a PNG for each image of `condition` into `out`, and returns their paths.

    The run's own adapters steer, and then any further `adapters`: runs, or published ones. Give
    `weights` for all of them or none, and one `condition` for all or one for each. With `maps`,
    the conditions are used as they are. What is not given is as in the run's recipe.
    """
    if until is not None and not 0 <= until <= 1:
        raise ShiftkitError(f"--until is a share of the steps, from 0 to 1; it is {until}.")
    if not 0 <= seed < 2**63:
        raise ShiftkitError(f"--seed is a number from 0 to 2**63 - 1; it is {seed}.")
    if Path(run, "config.json").expanduser().exists():
        raise ShiftkitError(
            f"{run} is a model, and not a run. Name a published adapter with --adapter, or make a "
            "run of it: shiftkit run t2i-adapter --set parts.adapter.weights=NAME"
        )
    loaded = shiftkit.load(run, device=device)
    AdapterSpec().load_class()  # without diffusers, this says what to install

    from shiftkit_t2i.generation import Generation
    from shiftkit_t2i.output_files import output_paths, write_all

    generation = Generation(loaded, _paths(adapters), weights, device)
    generation.choose(steps=steps, guidance=guidance, negative_prompt=negative_prompt)
    conditions = generation.read(_paths(condition), maps)
    paths = output_paths(conditions, Path(out).expanduser(), overwrite)
    pictures = generation.pictures(conditions, maps, prompt, domain, until, seed)
    write_all(pictures, paths, progress)
    return paths


def _paths(given: PathLike | Sequence[PathLike]) -> list[str]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    return [os.path.expanduser(each) for each in several]
