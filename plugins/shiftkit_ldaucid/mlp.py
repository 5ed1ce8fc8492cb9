from itertools import pairwise

from torch import Tensor, nn

from shiftkit.parts import Neck, Setup
from shiftkit_ldaucid import MlpSpec


class Mlp(Neck[MlpSpec]):
    def __init__(self, spec: MlpSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.width = spec.width or len(setup.classes)
        *hidden, last = pairwise([setup.width, *spec.hidden, self.width])
        self.layers = nn.Sequential()
        for widths in hidden:
            self.layers.extend([_glorot(*widths), nn.ReLU(), nn.Dropout(spec.dropout)])
        self.layers.extend([_glorot(*last), nn.ReLU() if spec.final_relu else nn.Identity()])

    def forward(self, encoded: Tensor) -> Tensor:
        return self.layers(encoded)


def _glorot(before: int, after: int) -> nn.Linear:
    layer = nn.Linear(before, after)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
