"""Sets of rows to draw batches from, which share the store's pixels rather than copy them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from shiftkit.data.batch import Batch


@dataclass(frozen=True, eq=False)
class Pool:
    rows: Batch
    # If given, the rows have no images of their own, and each one's is store[index − first].
    store: Tensor | None = None
    first: int = 0
    # Captions and maps, in the store's order.
    extras: Mapping[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Tensor | slice) -> Batch:
        batch = self.rows[positions]
        if self.store is None:
            return batch
        # Gathering in the store's own layout copies whole images and stays channels-last.
        places = (batch.index - self.first).to(self.store.device)
        pixels = self.store.permute(0, 2, 3, 1).index_select(0, places)
        device = batch.index.device
        extras = {name: each[places.cpu()].to(device) for name, each in self.extras.items()}
        return batch.replace(
            images=pixels.to(device).permute(0, 3, 1, 2), extras={**batch.extras, **extras}
        )

    def subset(self, positions: Tensor | slice) -> Pool:
        return replace(self, rows=self.rows[positions])

    @classmethod
    def unlabelled(
        cls, store: Tensor, rows: range, domain: int, device: torch.device, first: int = 0
    ) -> Pool:
        index = first + torch.arange(rows.start, rows.stop, device=device)
        return cls(Batch(index, torch.full_like(index, domain)), store, first)

    @staticmethod
    def join(pools: Sequence[Pool]) -> Pool:
        if len(pools) == 1:
            return pools[0]
        if all(pool.store is pools[0].store for pool in pools):
            return replace(pools[0], rows=Batch.join([pool.rows for pool in pools]))
        return Pool(Batch.join([pool.take(slice(None)) for pool in pools]))
