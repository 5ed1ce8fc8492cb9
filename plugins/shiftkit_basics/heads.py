from torch import Tensor, nn

from shiftkit.parts import Head, Setup
from shiftkit_basics import LinearSpec


class Linear(Head[LinearSpec]):
    def __init__(self, spec: LinearSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.linear = nn.Linear(setup.width, len(setup.classes))
        for parameter in self.parameters() if spec.zero else ():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        return self.linear(features)
