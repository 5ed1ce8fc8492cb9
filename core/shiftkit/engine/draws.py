"""Where a stage's drawn streams get their rows. What a step draws depends only on its number."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from shiftkit.data.pool import Pool
from shiftkit.engine.rows import Rows
from shiftkit.engine.view import View
from shiftkit.recipe.schema import Stream
from shiftkit.seeds import generator

if TYPE_CHECKING:
    from shiftkit.engine.model import Model


def pool_of(origins: Iterable[str], sets: Mapping[str, Pool], model: Model) -> Pool | None:
    """The named sets and memories, pooled. None if they hold nothing."""
    pools = []
    for name in origins:
        if name in sets:
            pools.append(sets[name])
        elif contents := model.parts[name].contents():
            pools.append(Pool(contents))
    return Pool.join(pools) if pools else None


class SamplerDraw:
    def __init__(self, stream: Stream, model: Model, batch_size: int) -> None:
        self.model, self.batch_size = model, batch_size
        self.sampler = model.parts[stream.draw[0]]

    def view(self, step: int) -> View | None:
        batch = self.sampler.draw(self.batch_size)
        return View(self.model, batch) if batch else None


class PoolDraw:
    """Shuffled passes over sets and memories, in batches that all have one size."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        sets: Mapping[str, Pool],
        model: Model,
        batch_size: int,
        place: tuple[object, ...],
        frozen: bool,
    ) -> None:
        """If `frozen`, the backbone's output for a row cannot change during the stage."""
        self.stream, self.sets, self.model = stream, sets, model
        self.batch_size, self.place = batch_size, (*place, name)
        self.frozen = frozen and not stream.through and sets.keys() >= set(stream.draw)
        self.refresh()

    def refresh(self) -> None:
        self.pool = pool_of(self.stream.draw, self.sets, self.model)
        self.encoded: Tensor | None = None
        self.orders: dict[int, tuple[int, Tensor]] = {}
        # The positions that each turn draws from.
        self.turns: list[Tensor] = []
        if self.pool is None:
            return
        domain = self.pool.rows.domain
        if self.stream.domains == "all":
            self.turns = [torch.arange(len(domain), device=domain.device)]
            return
        own = self.stream.domains == "in-turn"
        self.turns = [((domain == each) == own).nonzero()[:, 0] for each in domain.unique()]

    def steps_per_pass(self) -> int:
        return math.ceil(len(self.pool) / self.batch_size) if self.pool else 0

    def view(self, step: int) -> View | None:
        if self.pool is None or not len(self.turns[step % len(self.turns)]):
            return None
        positions = self._positions(*divmod(step, len(self.turns)))
        batch = self.pool.take(positions)
        if not self.frozen:
            return View(self.model, batch)
        if self.encoded is None:
            self.encoded = Rows(self.model, self.pool).encoded
        return View(self.model, batch, frozen=self.encoded[positions])

    def _positions(self, visit: int, turn: int) -> Tensor:
        candidates = self.turns[turn]
        size = min(self.batch_size, len(candidates))
        batches = math.ceil(len(candidates) / size)
        number, at = divmod(visit, batches)
        if self.orders.get(turn, (None,))[0] != number:
            order = self._order(candidates, batches * size, generator(*self.place, turn, number))
            self.orders[turn] = number, candidates[order].view(batches, size)
        return self.orders[turn][1][at]

    def _order(self, candidates: Tensor, count: int, random: torch.Generator) -> Tensor:
        assert self.pool is not None
        if self.stream.balanced and self.pool.rows.labels:
            classes = self.pool.rows.labels.hard()[candidates].cpu()
            chances = 1 / classes.bincount()[classes]
            return torch.multinomial(chances, count, replacement=True, generator=random)
        # The last batch is filled from the first: a batch of one or two would upset BatchNorm.
        order = torch.randperm(len(candidates), generator=random)
        return torch.cat([order, order[: count - len(order)]])
