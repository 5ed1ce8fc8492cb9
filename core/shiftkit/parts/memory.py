import torch
from torch import Tensor

from shiftkit.data.batch import Batch, Labels
from shiftkit.errors import ShiftkitError
from shiftkit.parts.base import Part, Setup
from shiftkit.recipe.spec import Spec

COLUMNS = ("index", "domain", "values", "target", "weight")


class Memory[S: Spec](Part[S]):
    """Chooses what outlives an episode, by calling `keep` from `fit` or `observe`.

    How its contents are replayed is up to the streams that draw from it.
    """

    index: Tensor
    domain: Tensor
    values: Tensor
    target: Tensor
    weight: Tensor

    def __init__(self, spec: S, setup: Setup) -> None:
        super().__init__(spec, setup)
        for column in COLUMNS:
            self.register_buffer(column, torch.zeros(0))

    def keep(self, batch: Batch) -> None:
        """Replaces the contents with a copy of labelled rows, such as `rows.take` gives."""
        values = batch.images if "images" in self.spec.gives() else batch.features
        if values is None or batch.labels is None:
            raise ValueError(f"'{self.spec.use}' must keep rows with {sorted(self.spec.gives())}")
        columns = (batch.index, batch.domain, values, batch.labels.target, batch.labels.weight)
        for name, column in zip(COLUMNS, columns, strict=True):
            setattr(self, name, column.detach().clone())

    def slots_per_class(self, size: int) -> int:
        """Each class's share of `size` rows. A size that would leave them none is refused."""
        classes = len(self.setup.classes)
        if 0 < size < classes:
            raise ShiftkitError(
                f"the memory '{self.spec.use}' has size {size}, too small for {classes} classes. "
                f"Make it {classes} or more, or 0 for none."
            )
        return size // classes

    def contents(self) -> Batch | None:
        if not len(self.index):
            return None
        held = "images" if "images" in self.spec.gives() else "features"
        rows = Batch(self.index, self.domain, labels=Labels(self.target, self.weight))
        return rows.replace(**{held: self.values})


def rank_in_class(classes: Tensor, cost: Tensor) -> Tensor:
    """Each row's place in its class [N], from 0 for the least cost. Ties go to the earlier row."""
    by_cost = cost.argsort(stable=True)
    grouped, order = classes[by_cost].sort(stable=True)
    ranks = torch.arange(len(classes), device=classes.device) - torch.searchsorted(grouped, grouped)
    return torch.empty_like(ranks).scatter_(0, by_cost[order], ranks)
