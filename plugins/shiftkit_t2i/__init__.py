"""T2I-Adapter: steering a frozen diffusion model with a small network (Mou et al., 2023)."""

from collections.abc import Callable, Iterable
from pathlib import Path

from shiftkit import Spec, hookimpl
from shiftkit_t2i import command, specs, verb

SHIFTKIT_INTERFACE = 1


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [
        specs.StableDiffusionSpec,
        specs.SmallDenoiserSpec,
        specs.AdapterSpec,
        specs.DenoisingSpec,
        specs.CannySpec,
        specs.SketchSpec,
        specs.PaletteSpec,
        specs.SuppliedMapSpec,
        specs.RenderedSpec,
    ]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")


@hookimpl
def shiftkit_commands() -> list[Callable[..., None]]:
    return [command.generate]


@hookimpl
def shiftkit_verbs() -> list[Callable[..., object]]:
    return [verb.generate]
