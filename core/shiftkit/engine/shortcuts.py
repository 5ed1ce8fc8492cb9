"""The settings of a stage that save work by changing its mathematics. docs/speed.md has them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from shiftkit.data.batch import Batch
from shiftkit.data.pool import Pool
from shiftkit.data.store import room_for
from shiftkit.engine.draws import PoolDraw, SamplerDraw
from shiftkit.engine.model import Model
from shiftkit.engine.normalisers import replace_statistics
from shiftkit.engine.rows import Rows
from shiftkit.engine.step import Step
from shiftkit.engine.view import HIDDEN, QUERY, View
from shiftkit.recipe.schema import Stage, Stream
from shiftkit.runs.tensors import Snapshot
from shiftkit.seeds import reseed


class Bank:
    """The features and logits that each row of a set had when a step last drew it."""

    FIELDS = ("features", "logits")

    def __init__(self) -> None:
        self.held: dict[str, Tensor] = {}

    def recall(self, rows: Rows) -> None:
        """Gives `rows` what it holds. The first time, a whole pass fills it."""
        self.held = self.held or {name: getattr(rows, name).clone() for name in self.FIELDS}
        for name, values in self.held.items():
            setattr(rows, name, values.clone())

    def record(self, positions: Tensor, view: View) -> None:
        for name, values in self.held.items():
            values[positions] = getattr(view, name)


class HiddenStore:
    """What a frozen backbone's early half gives for a few augmented copies of every row."""

    def __init__(self, pool: Pool, copies: int) -> None:
        self.rows, self.copies = pool.rows, copies
        self.values: Tensor | None = None  # [N · copies, ...], in the hidden tensor's own layout

    def put(self, positions: Tensor, copy: int, hidden: Tensor) -> None:
        if self.values is None:
            self.order = sorted(range(hidden.ndim), key=lambda axis: -hidden.stride()[axis])
            shape = (len(self.rows) * self.copies, *hidden.permute(self.order).shape[1:])
            self.values = room_for(shape, hidden.dtype, hidden.device)
        places = (positions * self.copies + copy).to(self.values.device)
        self.values[places] = hidden.permute(self.order).to(self.values.device)

    def take(self, positions: Tensor) -> Batch:
        assert self.values is not None
        places = positions * self.copies + torch.randint_like(positions, self.copies)
        hidden = self.values.index_select(0, places.to(self.values.device)).to(positions.device)
        hidden = hidden.movedim(tuple(range(hidden.ndim)), tuple(self.order))
        return self.rows[positions].replace(extras={HIDDEN: hidden})


class Shortcuts:
    def __init__(
        self,
        stage: Stage,
        model: Model,
        draws: Mapping[str, PoolDraw | SamplerDraw],
        place: tuple[object, ...],
    ) -> None:
        self.stage, self.model, self.place = stage, model, place
        # A memory's rows may change, so only streams that draw from sets take a shortcut.
        self.draws = {
            name: draw
            for name, draw in draws.items()
            if isinstance(draw, PoolDraw) and draw.pools.sets.keys() >= set(draw.stream.draw)
        }
        self.banks = {
            name: Bank()
            for name, draw in self.draws.items()
            if stage.bank and not draw.stream.chooses_rows
        }

    @contextmanager
    def taken(self, streams: dict[str, Stream]) -> Iterator[None]:
        """Takes out of `streams` the transforms that its caches have been through already."""
        self._fill_caches()
        if self.model.cut:
            streams |= {n: streams[n].model_copy(update={"through": []}) for n in self.draws}
        try:
            yield
        finally:
            self.model.cut, self.model.dropped_tokens = None, 0.0

    @torch.no_grad()
    def _fill_caches(self) -> None:
        """They depend only on frozen weights and the seed, and so need no checkpoint."""
        stage, model = self.stage, self.model
        model.set_training(())
        model.dropped_tokens = stage.drop_tokens
        for draw in self.draws.values() if stage.cache_queries else ():
            if draw.pool and draw.whole and draw.stream.through:
                draw.cached = partial(_with_query, draw.pool, draw.whole.query)
        if stage.freeze_share:
            model.cut = cut = model.cut_after(stage.freeze_share)
            assert cut is not None
            reseed(*self.place, "hidden")
            layers = [each for each in model.batch_norms if each in cut.before]
            layers = [] if stage.freeze_statistics else layers
            replace_statistics(layers, partial(self._store_hidden, cut.early))
            model.changed(["backbone"])

    def _store_hidden(self, early: Callable[[Tensor], Tensor]) -> None:
        model, copies = self.model, self.stage.cached_copies
        for draw in self.draws.values():
            assert draw.pool is not None
            count = len(draw.pool)
            store = HiddenStore(draw.pool, copies if draw.stream.through else 1)
            batches = max(min(-(-count // draw.batch_size), count // 2), 1)
            for copy in range(store.copies):
                for positions in torch.randperm(count).to(model.device).tensor_split(batches):
                    batch = draw.pool.take(positions)
                    for name in draw.stream.through:
                        batch = model.parts[name](View(model, batch))
                    with model.autocast():
                        store.put(positions, copy, early(View(model, model.centred(batch)).images))
            draw.cached = store.take

    def recall(self, pool: Pool, rows: Rows) -> None:
        """Spares `rows` their pass, if a bank holds that pool."""
        for name, bank in self.banks.items():
            if self.draws[name].pool is pool:
                return bank.recall(rows)
        return None

    def observe(self, step: Step) -> None:
        for name, bank in self.banks.items():
            if (positions := self.draws[name].positions) is not None and (view := step.view(name)):
                bank.record(positions, view)

    def save(self, snapshot: Snapshot) -> None:
        for name, bank in self.banks.items():
            snapshot.put(f"bank {name}", bank.held)

    def resume(self, snapshot: Snapshot) -> None:
        for name, bank in self.banks.items():
            saved = snapshot.group(f"bank {name}")
            bank.held = {key: each.to(self.model.device) for key, each in saved.items()}


def _with_query(pool: Pool, query: Tensor, positions: Tensor) -> Batch:
    batch = pool.take(positions)
    return batch.replace(extras={**batch.extras, QUERY: query[positions]})
