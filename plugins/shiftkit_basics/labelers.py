import torch

from shiftkit.parts import Labels, PseudoLabeler, Rows, View, WholeSetLabeler
from shiftkit_basics import ArgmaxSpec, SecondOpinionSpec


def overruled(first: Labels, second: Labels, trust: float, classes: int) -> Labels:
    """Soft labels [B, K]: the second's take the share `trust`, or all if the first has none."""
    share = torch.where(first.weight > 0, trust * second.weight, 1)
    target = first.soft(classes).lerp(second.soft(classes), share[:, None])
    return Labels(target, first.weight.maximum(second.weight))


class Argmax(PseudoLabeler[ArgmaxSpec]):
    def forward(self, view: View) -> Labels:
        return Labels.certain(view.logits.argmax(1))


class SecondOpinion(WholeSetLabeler[SecondOpinionSpec]):
    """It keeps the second's labels, so that a costly teacher sees each image once."""

    def label(self, rows: Rows) -> Labels:
        labels = Labels.join([self.setup.part(self.spec.second)(view) for view in rows.views()])
        assert labels is not None
        return labels

    def forward(self, view: View) -> Labels:
        first, second = self.setup.part(self.spec.first)(view), super().forward(view)
        return overruled(first, second, self.spec.trust, len(self.setup.classes))
