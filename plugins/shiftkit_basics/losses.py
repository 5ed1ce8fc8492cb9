import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from shiftkit.parts import Episode, Loss, View, entropy, weighted_mean
from shiftkit_basics import CrossEntropySpec, EntropySpec, MaskedCrossEntropySpec

# The logit of a class that cannot be the answer. Unlike -inf, it can be multiplied by 0.
NEVER = -1e4


class CrossEntropy(Loss[CrossEntropySpec]):
    def forward(self, view: View) -> Tensor:
        per_row = cross_entropy(
            view.logits, view.labels.target, reduction="none", label_smoothing=self.spec.smoothing
        )
        return weighted_mean(per_row, view.labels.weight)


class MaskedCrossEntropy(Loss[MaskedCrossEntropySpec]):
    in_task: Tensor  # [K]

    def begin_episode(self, episode: Episode) -> None:
        in_task = torch.zeros(len(self.setup.classes), dtype=torch.bool, device=self.setup.device)
        in_task[list(episode.classes)] = True
        self.register_buffer("in_task", in_task, persistent=False)

    def forward(self, view: View) -> Tensor:
        labels = view.labels
        masked = ~self.in_task & self.in_task[labels.hard()][:, None]
        if labels.target.ndim == 2:
            masked &= labels.target == 0
        logits = view.logits.masked_fill(masked, NEVER)
        return weighted_mean(cross_entropy(logits, labels.target, reduction="none"), labels.weight)


class Entropy(Loss[EntropySpec]):
    def forward(self, view: View) -> Tensor:
        per_row = entropy(view.probabilities)
        if self.spec.labelled_only:
            return weighted_mean(per_row, view.labels.weight)
        return per_row.mean()
