"""Batch nuclear-norm maximisation (Cui et al., CVPR 2020, arXiv 2003.12237)."""

from pathlib import Path

import shiftkit

SHIFTKIT_INTERFACE = 1


class NuclearNormSpec(shiftkit.LossSpec):
    """Minus the nuclear norm of a batch's predictions, which makes them sure and varied."""

    use: str = "nuclear-norm"
    implementation = "shiftkit_bnm.loss:NuclearNorm"


@shiftkit.hookimpl
def shiftkit_parts() -> list[type[shiftkit.Spec]]:
    return [NuclearNormSpec]


@shiftkit.hookimpl
def shiftkit_recipes() -> list[Path]:
    return [Path(__file__).parent / "bnm-demo.toml"]
