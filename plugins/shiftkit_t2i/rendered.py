"""Generated images as a memory, so that a step which reads them pays for no sampling."""

import sys

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from shiftkit.parts import Batch, Memory, Rows, Statistics
from shiftkit_t2i.conditions import SuppliedMap, as_bytes
from shiftkit_t2i.specs import RenderedSpec

ROWS_AT_A_TIME = 256


def fidelity(wanted: Tensor, found: Tensor) -> Tensor:
    """The correlation of two batches of maps, each less its mean map. By chance it is 0."""
    wanted, found = ((maps - maps.mean(0)).flatten() for maps in (wanted, found))
    return cosine_similarity(wanted, found, dim=0)


class Rendered(Memory[RenderedSpec]):
    def fit(self, rows: Rows) -> Statistics:
        adapter, view, size = self.setup.part(self.spec.by), next(rows.views()), self.spec.size
        order = torch.randperm(len(rows))[torch.arange(size) % len(rows)]
        pieces, followed = [], 0.0
        for positions in order.to(self.setup.device).split(ROWS_AT_A_TIME):
            given = rows.take(positions)
            drawn = adapter(view.of(given))
            followed += (
                fidelity(adapter.maps(given), adapter.maps(drawn)).item() * len(given) / size
            )
            index = torch.full_like(drawn.index, -1)
            pieces.append(Batch(index, drawn.domain, as_bytes(drawn.images), labels=drawn.labels))
        rendered = Batch.join(pieces)
        if isinstance(adapter.condition(), SuppliedMap):  # it cannot be found again in an image
            self.keep(rendered)
            return {"kept": size}
        if followed < self.spec.least_fidelity:
            rendered = rendered[:0]
            print(
                f"The images that '{self.spec.by}' drew do not follow their conditions (fidelity "
                f"{followed:.2f}), so their labels would be wrong, and none is used. Train it "
                "longer, or choose a condition that shows the same shapes in both domains.",
                file=sys.stderr,
            )
        self.keep(rendered)
        return {"kept": len(rendered), "fidelity": followed}
