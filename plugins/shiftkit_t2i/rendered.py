"""Generated images as a memory, so that a step which reads them pays for no sampling."""

import torch

from shiftkit.parts import Batch, Memory, Rows, Statistics
from shiftkit_t2i.conditions import as_bytes
from shiftkit_t2i.specs import RenderedSpec

ROWS_AT_A_TIME = 256


class Rendered(Memory[RenderedSpec]):
    def fit(self, rows: Rows) -> Statistics:
        adapter, view = self.setup.part(self.spec.by), next(rows.views())
        order = torch.randperm(len(rows))[torch.arange(self.spec.size) % len(rows)]
        pieces = []
        for positions in order.to(self.setup.device).split(ROWS_AT_A_TIME):
            drawn = adapter(view.of(rows.take(positions)))
            index = torch.full_like(drawn.index, -1)
            pieces.append(Batch(index, drawn.domain, as_bytes(drawn.images), labels=drawn.labels))
        self.keep(Batch.join(pieces))
        return {"kept": len(self.index)}
