import torch
from torch import Tensor

from shiftkit.data.batch import Labels
from shiftkit.engine.rows import Rows
from shiftkit.engine.view import View
from shiftkit.parts.base import Part, Setup, Statistics
from shiftkit.recipe.spec import Spec


class PseudoLabeler[S: Spec](Part[S]):
    """Gives a stream's rows labels and weights. It is called without gradients."""

    def forward(self, view: View) -> Labels:
        """One label for every row. To leave a row out, give it the weight 0."""
        raise NotImplementedError


class WholeSetLabeler[S: Spec](PseudoLabeler[S]):
    """Labels a whole set when fitted, and looks rows up in between. Defines `label`."""

    index: Tensor
    target: Tensor
    weight: Tensor

    def __init__(self, spec: S, setup: Setup) -> None:
        super().__init__(spec, setup)
        # Until it is fitted, it knows one row that does not exist.
        self.register_buffer("index", torch.tensor([-1]))
        self.register_buffer("target", torch.tensor([0]))
        self.register_buffer("weight", torch.tensor([0.0]))

    def label(self, rows: Rows) -> Labels:
        raise NotImplementedError

    def fit(self, rows: Rows) -> Statistics:
        before, labels = self._look_up(rows.index), self.label(rows)
        self.index, order = rows.index.sort()
        self.target, self.weight = labels.target[order], labels.weight[order]
        return _describe(labels, before, predicted=rows.logits.argmax(1))

    def forward(self, view: View) -> Labels:
        return self._look_up(view.batch.index)

    def _look_up(self, index: Tensor) -> Labels:
        found = torch.searchsorted(self.index, index).clamp_max(len(self.index) - 1)
        # Made-up rows all have the index -1, so none of them can be looked up.
        known = (self.index[found] == index) & (index >= 0)
        return Labels(self.target[found], self.weight[found] * known)


def _describe(labels: Labels, before: Labels, predicted: Tensor) -> Statistics:
    labelled, classes = labels.weight > 0, labels.hard()
    sizes = classes[labelled].bincount(minlength=1)
    count = labelled.sum().clamp_min(1)
    statistics = {
        "labelled": labelled.float().mean(),
        "classes": (sizes > 0).sum(),
        "largest_class": sizes.max() / count,
        "agree_with_head": (labelled & (classes == predicted)).sum() / count,
    }
    if (both := labelled & (before.weight > 0)).any():
        statistics["changed"] = (classes != before.hard())[both].float().mean()
    return {name: value.item() for name, value in statistics.items()}
