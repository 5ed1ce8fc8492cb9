"""What a stage does with whole sets: fitting parts, and replacing BatchNorm's statistics."""

import math
from collections.abc import Callable, Collection

import torch

from shiftkit.data.pool import Pool
from shiftkit.engine.draws import Pools
from shiftkit.engine.normalisers import replace_statistics
from shiftkit.engine.rows import Rows
from shiftkit.engine.view import View
from shiftkit.parts import PseudoLabeler
from shiftkit.recipe import wiring
from shiftkit.recipe.scenario import Episode
from shiftkit.recipe.schema import Moment, Recipe
from shiftkit.seeds import generator, reseed


class Fits:
    def __init__(
        self,
        recipe: Recipe,
        stage_name: str,
        episode: Episode,
        pools: Pools,
        place: tuple[object, ...],
        log: Callable[..., None],
    ) -> None:
        self.recipe, self.stage, self.episode = recipe, recipe.stages[stage_name], episode
        self.pools, self.model, self.place, self.log = pools, pools.model, place, log

    @torch.no_grad()
    def run(
        self,
        moment: Moment,
        epoch: int | None = None,
        only: Collection[str] | None = None,
        recall: Callable[[Pool, Rows], None] = lambda pool, rows: None,
    ) -> None:
        """Fits the parts that are due, and leaves the model in evaluation mode."""
        self.model.set_training(())
        parts = self.model.parts
        due = [name for name, fit in self.stage.fit.items() if fit.when == moment]
        due = [name for name in due if only is None or name in only]
        # Labelers go first, since the others may be fitted on their labels.
        for name in sorted(due, key=lambda name: not isinstance(parts[name], PseudoLabeler)):
            on = wiring.fit_streams(self.recipe, self.stage, self.episode, name)
            streams = [wiring.stream_named(self.recipe, each) for each in on]
            pool = self.pools.of(origin for stream in streams for origin in stream.draw)
            if pool is None:
                continue
            labeler = parts[streams[0].labels] if streams[0].labels else None
            reseed(*self.place, name, moment, epoch)
            recall(pool, rows := Rows(self.model, pool, labeler=labeler))
            statistics = parts[name].fit(rows)
            self.model.take_notes()  # they describe single batches, and `fit` speaks for the set
            self.pools.changed([name])
            self.log("fit", part=name, when=moment, epoch=epoch, statistics={**(statistics or {})})

    @torch.no_grad()
    def renormalise(self, stream: str) -> None:
        model = self.model
        pool = self.pools.of(wiring.stream_named(self.recipe, stream).draw)
        if pool is None or len(pool) < 2:
            return
        # Pooled domains lie one after another, and a batch of one domain has too small a variance.
        order = torch.randperm(len(pool), generator=generator(*self.place, "renormalise"))
        batches = min(math.ceil(len(pool) / self.stage.batch_size), len(pool) // 2)

        def forward_all() -> None:
            for positions in order.to(model.device).tensor_split(batches):
                _ = View(model, model.centred(pool.take(positions))).logits

        model.set_training(())
        replace_statistics(model.batch_norms, forward_all)
        self.pools.changed(list(self.recipe.model.specs()))
