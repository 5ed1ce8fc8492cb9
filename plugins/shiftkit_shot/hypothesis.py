"""What SHOT puts on a backbone: a bottleneck, and the classifier that adaptation keeps."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from shiftkit.parts import Head, Neck, Setup
from shiftkit_shot import BottleneckSpec, WeightNormSpec


class Bottleneck(Neck[BottleneckSpec]):
    def __init__(self, spec: BottleneckSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.width = spec.width
        self.linear = nn.Linear(setup.width, spec.width)
        self.norm = nn.BatchNorm1d(spec.width)
        self.dropout = nn.Dropout(spec.dropout)
        nn.init.xavier_normal_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, encoded: Tensor) -> Tensor:
        return self.dropout(self.norm(self.linear(encoded)))


class WeightNorm(Head[WeightNormSpec]):
    def __init__(self, spec: WeightNormSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        # The authors' Xavier initialisation misses this layer, which keeps PyTorch's default.
        weight = nn.Linear(setup.width, len(setup.classes)).weight.detach()
        self.direction = nn.Parameter(weight)
        self.length = nn.Parameter(weight.norm(dim=1, keepdim=True))
        self.bias = nn.Parameter(torch.zeros(len(setup.classes)))

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        return linear(features, self.length * normalize(self.direction), self.bias)
