import torch
from torch import Tensor, nn

from shiftkit.parts import Network, Preprocessing
from shiftkit_basics import ModuleSpec


class Module(Network[ModuleSpec]):
    borrows = True
    # Much code calls `view` on what a convolution returns, which needs the usual layout.
    channels_last = False

    @classmethod
    def create(cls, spec: ModuleSpec, outputs: int, preprocessing: Preprocessing) -> nn.Module:
        return cls.lent()

    def normalised(self, images: Tensor) -> Tensor:
        return super().normalised(images).clone(memory_format=torch.contiguous_format)
