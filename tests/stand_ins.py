"""A plugin of very small parts, in the shape of a diffusion adapter, for drafts/."""

import torch
from torch import nn

import shiftkit
from shiftkit import parts

SHIFTKIT_INTERFACE = 1
SPECS = []


@shiftkit.hookimpl
def shiftkit_parts():
    return SPECS


def part(base, use, *, needs=(), gives=None, reads=(), **options):
    """Gives the class a spec. `reads` lists the options, or else the names, of parts it calls."""

    def register(cls):
        members = {
            "__annotations__": {"use": str} | {key: type(value) for key, value in options.items()},
            "__module__": __name__,
            "use": use,
            "implementation": f"{__name__}:{cls.__name__}",
            "needs": lambda spec: set(needs),
            "gives": lambda spec: base.gives(spec) if gives is None else set(gives),
            "reads": lambda spec: {getattr(spec, name, name): shiftkit.Spec for name in reads},
        }
        SPECS.append(type(f"{cls.__name__}Spec", (base,), members | options))
        return cls

    return register


@part(shiftkit.SamplerSpec, "denoiser", gives=["images"])
class Denoiser(parts.Sampler):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.network = nn.Conv2d(3, 3, 3, padding=1)


@part(shiftkit.LossSpec, "denoising", needs=["images"], reads=["sampler"], sampler="")
class Denoising(parts.Loss):
    def forward(self, view):
        noise = torch.randn_like(view.images)
        return (
            (self.setup.part(self.spec.sampler).network(view.images + noise) - noise)
            .square()
            .mean()
        )
