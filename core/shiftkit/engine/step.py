"""One step's streams, each made when first asked for and remembered until the next update."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from shiftkit.data.batch import Batch
from shiftkit.engine.view import View
from shiftkit.recipe.schedule import Clock
from shiftkit.recipe.schema import Stream

if TYPE_CHECKING:
    from shiftkit.engine.draws import PoolDraw, SamplerDraw
    from shiftkit.engine.model import Model


class Step:
    def __init__(
        self,
        model: Model,
        streams: Mapping[str, Stream],
        draws: Mapping[str, PoolDraw | SamplerDraw],
        clock: Clock,
        one_pass: Sequence[str] = (),
    ) -> None:
        self._clock, self.clock_was_read = clock, False
        self._model, self._streams, self._draws = model, streams, draws
        self._one_pass = one_pass
        self._views: dict[str, View | None] = {}
        self._drawn: dict[str, View | None] = {}

    @property
    def clock(self) -> Clock:
        """A step in which a part reads this cannot be replayed as a CUDA graph."""
        self.clock_was_read = True
        return self._clock

    def view(self, name: str) -> View | None:
        """The stream's batch. None if it has nothing to give yet, or the stage lacks it."""
        if name not in self._views and name in self._streams:
            with torch.enable_grad():
                group = self._one_pass if name in self._one_pass else [name]
                made = {each: self._make(each, self._streams[each]) for each in group}
                self._views |= made
                if len(ready := {each: view for each, view in made.items() if view}) > 1:
                    self._views |= zip(ready, View.sharing_a_pass([*ready.values()]), strict=True)
        return self._views.get(name)

    def forget(self) -> None:
        """After an update: the rows drawn stay, and whatever the model made of them goes."""
        self._views.clear()

    def _make(self, name: str, stream: Stream) -> View | None:
        view = self._derive(stream) if stream.inputs else self._draw(name, stream)
        if view is not None and stream.labels:
            return view.labelled_by(self._model.parts[stream.labels])
        return view

    def _draw(self, name: str, stream: Stream) -> View | None:
        if name not in self._drawn:
            view = self._draws[name].view()
            self._drawn[name] = view and self._transform(view, stream)
        drawn = self._drawn[name]
        return drawn and drawn.afresh(self._model.centred(drawn.batch), stream.hold_statistics)

    def _derive(self, stream: Stream) -> View | None:
        parents = [view for view in map(self.view, stream.inputs) if view is not None]
        if not parents:
            return None
        view = self._transform(View.joined(parents) if stream.join else parents[0], stream)
        if stream.join or stream.through or stream.hold_statistics:
            return view.afresh(view.batch, stream.hold_statistics)
        return view

    def _transform(self, view: View, stream: Stream) -> View:
        for name in stream.through:
            view = _successor(view, self._model.parts[name](view))
        return view


def _successor(view: View, batch: Batch) -> View:
    """A view of what a transform made. Unless it gave new labels, the old ones carry over."""
    successor = view.of(_without_stale_maps(view.batch, batch))
    if batch.labels is view.batch.labels:
        return successor.labelled_by(lambda _: view.labels)
    return successor


def _without_stale_maps(before: Batch, after: Batch) -> Batch:
    """A map that a transform passed over may no longer line up with its image."""
    kept = {
        name: values
        for name, values in after.extras.items()
        if values.ndim != 4
        or values is not before.extras.get(name)
        or after.images is before.images
    }
    return after.replace(extras=kept)
