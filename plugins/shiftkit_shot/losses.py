from torch import Tensor

from shiftkit.parts import Loss, View, entropy
from shiftkit_shot import DiversitySpec


def diversity(probabilities: Tensor) -> Tensor:
    """−H(mean p), for p [B, K]. With the mean of H(p), it is the information-maximisation loss."""
    return -entropy(probabilities.mean(0))


class Diversity(Loss[DiversitySpec]):
    def forward(self, view: View) -> Tensor:
        return diversity(view.probabilities)
