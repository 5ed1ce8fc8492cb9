import torch
from torch import Tensor

from shiftkit.parts import Batch, Memory, Rows, Setup, Statistics
from shiftkit_incremental import ReservoirSpec


class Reservoir(Memory[ReservoirSpec]):
    """Each image draws a lot and the B lowest stay, so each of n does with the chance B/n."""

    lots: Tensor

    def __init__(self, spec: ReservoirSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("lots", torch.zeros(0))

    def fit(self, rows: Rows) -> Statistics:
        held = torch.isin(rows.index, self.index.long())
        new = ((rows.labels.weight > 0) & ~held).nonzero()[:, 0]
        lots, order = torch.rand(len(new), device=new.device).sort()
        size = self.spec.size
        both = Batch.join([*filter(None, [self.contents()]), rows.take(new[order[:size]])])
        lots, order = torch.cat([self.lots, lots[:size]]).sort()
        self.keep(both[order[:size]])
        self.lots = lots[:size]
        return {"kept": len(self.index)}
