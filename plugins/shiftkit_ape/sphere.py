"""Features on the unit sphere, and a classifier by their likeness to prototypes."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from shiftkit.parts import Head, Neck, Setup
from shiftkit_ape import CosineSpec, SphereSpec


class Sphere(Neck[SphereSpec]):
    def __init__(self, spec: SphereSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.width = spec.width or setup.width
        self.linear = nn.Linear(setup.width, self.width)

    def forward(self, encoded: Tensor) -> Tensor:
        return normalize(self.linear(encoded))


class Cosine(Head[CosineSpec]):
    def __init__(self, spec: CosineSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        # As in the authors' code, the prototypes keep their own lengths.
        self.prototypes = nn.Linear(setup.width, len(setup.classes), bias=False)

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        return self.prototypes(normalize(features)) / self.spec.temperature
