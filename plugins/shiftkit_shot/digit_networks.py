"""The two small networks of SHOT's digit benchmarks. They start from random weights."""

import math

from torch import Tensor, nn

from shiftkit import ShiftkitError
from shiftkit.parts import Backbone, Preprocessing, Setup
from shiftkit_shot import DtnSpec, LeNetSpec


class LeNet(Backbone[LeNetSpec]):
    def __init__(self, spec: LeNetSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(20, 50, 5), nn.Dropout2d(0.5), nn.MaxPool2d(2), nn.ReLU()),
        )
        self.width = 50 * math.prod(((side - 4) // 2 - 4) // 2 for side in setup.preprocessing.size)

    @classmethod
    def preprocessing(cls, spec: LeNetSpec, size: tuple[int, int] | None) -> Preprocessing:
        if size and min(size) < 16:
            raise ShiftkitError(
                "data.image_size: lenet needs at least 16 pixels. Its own size is 28."
            )
        return Preprocessing(size or (28, 28), mean=(0.5,), std=(0.5,), resize="squash")

    def encode(self, images: Tensor) -> Tensor:
        return self.layers(images).flatten(1)


class Dtn(Backbone[DtnSpec]):
    def __init__(self, spec: DtnSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.layers = nn.Sequential()
        for before, after, dropout in ((3, 64, 0.1), (64, 128, 0.3), (128, 256, 0.5)):
            self.layers += nn.Sequential(
                nn.Conv2d(before, after, 5, stride=2, padding=2),
                nn.BatchNorm2d(after),
                nn.Dropout2d(dropout),
                nn.ReLU(),
            )
        self.width = 256 * math.prod(math.ceil(side / 8) for side in setup.preprocessing.size)

    @classmethod
    def preprocessing(cls, spec: DtnSpec, size: tuple[int, int] | None) -> Preprocessing:
        return Preprocessing(size or (32, 32), resize="squash")

    def encode(self, images: Tensor) -> Tensor:
        return self.layers(images).flatten(1)
