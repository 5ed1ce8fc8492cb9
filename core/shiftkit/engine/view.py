"""A batch as the model sees it: each output is computed when first asked for, and only once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from shiftkit.data.batch import Batch, Labels, as_float

if TYPE_CHECKING:
    from shiftkit.engine.model import Model
    from shiftkit.parts import Prompting

type Labeler = Callable[[View], Labels | None]

# Extras in which a batch may bring its query, or its output from before the backbone's cut.
QUERY, HIDDEN = "(query)", "(hidden)"


class View:
    def __init__(
        self,
        model: Model,
        batch: Batch,
        *,
        labeler: Labeler | None = None,
        routed: bool = False,
        hold_statistics: bool = False,
        known: dict[str, Tensor] | None = None,
        frozen: Callable[[], Tensor] | None = None,
        within: tuple[View, slice] | None = None,
    ) -> None:
        """`known` holds outputs shared with other views; `frozen` looks `query` up, if fixed.

        If its rows lie `within` another view, it reads that view's pass.
        """
        self.batch = batch
        self._model = model
        self._labeler = labeler
        self._routed = routed
        self._hold_statistics = hold_statistics
        self._known = {} if known is None else known
        self._frozen = frozen
        self._within = within
        self._between_passes: dict[str, Any] = {}
        # Outputs are shared, so a labeler that asks first must not cost a loss its gradient.
        self._with_gradient = torch.is_grad_enabled()

    def __len__(self) -> int:
        return len(self.batch)

    def of(self, batch: Batch, *, hold_statistics: bool = True) -> View:
        """The same model on other rows, by default leaving BatchNorm's statistics as they are."""
        return View(self._model, batch, routed=self._routed, hold_statistics=hold_statistics)

    def with_features(self, features: Tensor) -> View:
        """The same rows, entering the model at the head with other features [B, D]."""
        return self.of(self.batch.replace(images=None, features=features))

    @staticmethod
    def joined(views: Sequence[View]) -> View:
        """One new pass over all of their rows, which keep their labels."""
        frozen = [view._frozen for view in views if view._frozen is not None]
        return View(
            views[0]._model,
            Batch.join([view.batch for view in views]),
            labeler=lambda _: Labels.join([view.labels for view in views]),
            frozen=(lambda: torch.cat([each() for each in frozen]))
            if len(frozen) == len(views)
            else None,
        )

    @staticmethod
    def sharing_a_pass(views: Sequence[View]) -> list[View]:
        """The views again, with one forward pass and so one set of batch statistics."""
        whole = View.joined(views)
        whole._hold_statistics = all(view._hold_statistics for view in views)
        edges = pairwise(accumulate(map(len, views), initial=0))
        return [
            View(view._model, view.batch, labeler=view._labeler, within=(whole, slice(*span)))
            for view, span in zip(views, edges, strict=True)
        ]

    def afresh(self, batch: Batch, hold_statistics: bool) -> View:
        """A new forward pass over the same rows, which keep their labels."""
        return View(
            self._model,
            batch,
            labeler=self._labeler,
            hold_statistics=hold_statistics,
            frozen=self._frozen,
        )

    def labelled_by(self, labeler: Labeler) -> View:
        """The same forward pass, with other labels."""
        return View(
            self._model,
            self.batch,
            labeler=labeler,
            routed=self._routed,
            hold_statistics=self._hold_statistics,
            known=self._known,
            frozen=self._frozen,
            within=self._within,
        )

    @cached_property
    def labels(self) -> Labels:
        """From the stream's pseudo-labeler, or else the batch's own."""
        with torch.no_grad():
            labels = self._labeler(self) if self._labeler else self.batch.labels
        if labels is None:
            raise LookupError('these rows show no labels; the spec\'s `needs` must say "labels"')
        return labels

    @property
    def images(self) -> Tensor:
        """[B, C, H, W] in [0, 1], not normalised."""
        if (images := self.batch.images) is None:
            raise LookupError('these rows hold no images; the spec\'s `needs` must say "images"')
        return self.once("images", lambda: as_float(images))

    @property
    def query(self) -> Tensor:
        """The backbone's output with no prompt and no gradient [B, D]."""
        if self._frozen is not None:
            return self.once("query", self._frozen)
        if QUERY in self.batch.extras:
            return self.batch.extras[QUERY]
        if not self._model.prompts:
            return self.encoded.detach()
        return self.once("query", torch.no_grad()(lambda: self._encode(())))

    @property
    def route(self) -> Tensor:
        """Whose prompt and head each row gets [B]: its domain's, or at prediction the router's.

        A prediction with no router gets -1, for the last domain.
        """
        router = self._model.router
        if not (self._routed or self._model.finished):
            return self.batch.domain
        if router is None:
            return torch.full_like(self.batch.domain, -1)
        return self.once("route", lambda: router(self.query))

    @property
    def encoded(self) -> Tensor:
        """The backbone's output [B, D], with prompts."""
        if self._frozen is not None and not self._model.prompts:
            return self.query
        return self.once("encoded", self._prompted)

    def _prompted(self) -> Tensor:
        if HIDDEN in self.batch.extras:
            return self._model.encode_hidden(self.batch.extras[HIDDEN])
        if "settled_route" not in self._known:
            return self._encode(self._model.prompting(self, self._with_gradient))
        encoded = self._known.pop("settled_encoded").clone()
        if (moved := self.route != self._known.pop("settled_route")).any():
            known = {"query": self.query[moved], "route": self.route[moved]}
            encoded[moved] = View(self._model, self.batch[moved], routed=True, known=known).encoded
        return encoded

    def _encode(self, prompts: Sequence[Prompting]) -> Tensor:
        return self._model.encode(self.images, prompts, self._between_passes)

    @property
    def features(self) -> Tensor:
        """What the head reads [B, D]."""
        if self.batch.features is not None:
            return self.batch.features
        return self.once("features", lambda: self._model.neck(self.encoded))

    @property
    def logits(self) -> Tensor:
        return self.once("logits", lambda: self._model.head(self.features, self.route))

    @property
    def probabilities(self) -> Tensor:
        return self.once("probabilities", lambda: self.logits.softmax(1))

    def once(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """What `compute` gave when any reader of this pass first asked for `name`."""
        if name not in self._known:
            with (
                torch.set_grad_enabled(self._with_gradient),
                self._model.statistics_held(self._hold_statistics),
            ):
                if self._within and name in ("encoded", "features"):
                    whole, rows = self._within
                    self._known[name] = getattr(whole, name)[rows]
                else:
                    self._known[name] = compute()
        return self._known[name]
