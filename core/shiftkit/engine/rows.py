"""A whole set as the model sees it. Labelling, fitting and scoring share one backbone pass."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from shiftkit.data.batch import Batch, Labels
from shiftkit.data.pool import Pool
from shiftkit.engine.view import Labeler, View

if TYPE_CHECKING:
    from shiftkit.engine.model import Model

# Input pixels in one forward pass: what stays in a processor's cache, or fills a GPU.
CHUNK_AREA = {"cpu": 16 * 224 * 224, "cuda": 256 * 224 * 224}
MOST_CHUNK_ROWS = {"cpu": 256, "cuda": 4096}


class Rows:
    """Unaugmented, in evaluation mode, without gradients. The fields are a view's, [N, ...]."""

    def __init__(
        self, model: Model, pool: Pool, *, labeler: Labeler | None = None, routed: bool = False
    ) -> None:
        self.index = pool.rows.index
        self.domain = pool.rows.domain
        self._model = model
        self._pool = pool
        self._labeler = labeler
        self._routed = routed and model.has_routes

    def __len__(self) -> int:
        return len(self._pool)

    @cached_property
    def labels(self) -> Labels:
        if not self._labeler and self._pool.rows.labels:
            return self._pool.rows.labels
        labels = Labels.join([view.labels for view in self.views()])
        assert labels is not None
        return labels

    @cached_property
    def query(self) -> Tensor:
        return self._gather(lambda view: view.query)

    @cached_property
    def route(self) -> Tensor:
        return self._gather(lambda view: view.route)

    @cached_property
    def encoded(self) -> Tensor:
        return self._gather(lambda view: view.encoded)

    @cached_property
    def features(self) -> Tensor:
        return self._gather(lambda view: view.features)

    @cached_property
    def logits(self) -> Tensor:
        return self._gather(lambda view: view.logits)

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)

    def subset(self, positions: Tensor) -> Rows:
        """Fewer rows, with a pass of their own, for a part that needs no more."""
        pool = self._pool.subset(positions)
        return Rows(self._model, pool, labeler=self._labeler, routed=self._routed)

    def take(self, positions: Tensor) -> Batch:
        """Some rows as they are stored, uint8 and uncropped, for a memory to keep."""
        batch = self._pool.take(positions)
        return batch.replace(labels=self.labels[positions]) if self._labeler else batch

    def views(self) -> Iterator[View]:
        """The set in order, a chunk at a time."""
        model = self._model
        height, width = model.preprocessing.size
        kind = model.device.type
        size = min(max(CHUNK_AREA[kind] // (height * width), 1), MOST_CHUNK_ROWS[kind])
        size *= model.ranks.count
        if self._routed and model.router:
            size += -size % model.router.spec.routed_together()
        remembered = model.memo.chunks(self._pool, (model.precision, self._routed))
        for start in range(0, len(self), size):
            known = remembered.setdefault(start, {})
            batch = model.centred(self._pool.take(slice(start, start + size)))
            with torch.no_grad():
                view = View(model, batch, labeler=self._labeler, routed=self._routed, known=known)
            yield view
            known.pop("images", None)

    def _gather(self, read: Callable[[View], Tensor]) -> Tensor:
        return torch.cat([read(view) for view in self.views()])
