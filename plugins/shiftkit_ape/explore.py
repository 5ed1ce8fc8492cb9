from torch import Tensor

from shiftkit.parts import Labels, PseudoLabeler, View, entropy
from shiftkit_ape import EntropyThresholdSpec


def low_entropy_labels(probabilities: Tensor, threshold: float) -> Labels:
    """argmax p for p [B, K], with weight 1 where H(p) < threshold and 0 elsewhere."""
    return Labels(probabilities.argmax(1), (entropy(probabilities) < threshold).float())


class EntropyThreshold(PseudoLabeler[EntropyThresholdSpec]):
    def forward(self, view: View) -> Labels:
        labels = low_entropy_labels(view.probabilities, self.spec.threshold)
        self.note(labelled=labels.weight)
        return labels
