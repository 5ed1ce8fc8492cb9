"""Where a stage's drawn streams get their rows. What a step draws depends only on its number."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

import torch
from torch import Tensor

from shiftkit.data.batch import Batch
from shiftkit.data.pool import Pool
from shiftkit.engine.model import Model
from shiftkit.engine.rows import Rows
from shiftkit.engine.view import View
from shiftkit.recipe.schema import Stream
from shiftkit.seeds import generator


class Pools:
    """A stage's sets and memories. While they stay as they are, the same names give the same
    pool, so that passes over it are shared."""

    def __init__(self, sets: Mapping[str, Pool], model: Model) -> None:
        self.sets, self.model = sets, model
        self._joined: dict[tuple[str, ...], Pool | None] = {}

    def of(self, origins: Iterable[str]) -> Pool | None:
        """The named sets and memories, pooled. None if they hold nothing."""
        names = tuple(dict.fromkeys(origins))
        if names not in self._joined:
            pools = [pool for pool in map(self._one, names) if pool]
            self._joined[names] = Pool.join(pools) if pools else None
        return self._joined[names]

    def changed(self, parts: Collection[str]) -> None:
        """Forgets the pools and outputs that depend on the named parts."""
        self.model.changed(parts)
        for names in [names for names in self._joined if not set(names).isdisjoint(parts)]:
            del self._joined[names]

    def _one(self, name: str) -> Pool | None:
        if name in self.sets:
            return self.sets[name]
        contents = self.model.parts[name].contents()
        return Pool(contents) if contents else None


class SamplerDraw:
    def __init__(self, stream: Stream, model: Model, batch_size: int) -> None:
        self.model, self.batch_size = model, batch_size
        self.sampler = model.parts[stream.draw[0]]

    def choose(self, step: int) -> Hashable:
        return None

    def view(self) -> View | None:
        batch = self.sampler.draw(self.batch_size)
        return View(self.model, batch) if batch else None


class PoolDraw:
    """Shuffled passes over sets and memories, in batches that all have one size."""

    def __init__(
        self,
        stream: Stream,
        pools: Pools,
        batch_size: int,
        place: tuple[object, ...],
        frozen: bool,
        pixels: bool,
    ) -> None:
        """If `frozen`, the backbone's unprompted output for a row cannot change in the stage.

        Then it is computed once, and batches have no images unless `pixels` asks for them.
        """
        self.stream, self.pools, self.model = stream, pools, pools.model
        self.batch_size, self.place = batch_size, place
        # A memory that changes with each step would need a whole pass after each.
        memories = [self.model.parts[name] for name in stream.draw if name not in pools.sets]
        steady = not any(memory.defines("observe") for memory in memories)
        self.frozen, self.pixels = frozen and steady and not stream.through, pixels
        self.positions: Tensor | None = None
        # Set by a shortcut that holds outputs for the rows: positions to their batch.
        self.cached: Callable[[Tensor], Batch] | None = None
        self._open(pools.of(stream.draw))

    def _open(self, pool: Pool | None) -> None:
        self.pool = pool
        self.whole = None if pool is None else Rows(self.model, pool)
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

    def choose(self, step: int) -> Hashable:
        """Puts the step's positions where the last one's were. Returns what else may differ."""
        if (pool := self.pools.of(self.stream.draw)) is not self.pool:
            self._open(pool)
        if self.pool is None or not len(self.turns[step % len(self.turns)]):
            self.positions = None
            return None
        positions = self._positions(*divmod(step, len(self.turns)))
        if self.positions is None or len(self.positions) != len(positions):
            self.positions = torch.empty_like(positions)
        return self.pool, len(self.positions.copy_(positions))

    def view(self) -> View | None:
        if self.pool is None or (positions := self.positions) is None:
            return None
        if self.cached:
            return View(self.model, self.cached(positions))
        if not self.frozen or self.pool.rows.features is not None:
            return View(self.model, self.pool.take(positions))
        rows, whole = self.pool.rows, self.whole
        assert whole is not None
        batch = self.pool.take(positions) if self.pixels else rows.replace(images=None)[positions]
        return View(self.model, batch, frozen=lambda: whole.query[positions])

    def _positions(self, visit: int, turn: int) -> Tensor:
        candidates = self.turns[turn]
        size = self.batch_size if self.stream.repeat else min(self.batch_size, len(candidates))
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
        return order[torch.arange(count) % len(order)]
