"""How well predictions match labels. Every score is a fraction from 0 to 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import entr

from shiftkit.data.listing import NO_LABEL


@dataclass(frozen=True)
class Scores:
    images: int
    # Those with a label that the model can give. The scores below are over these alone.
    scored: int
    accuracy: float
    # The mean of `recall`, which has an entry for each class that has images.
    balanced_accuracy: float
    recall: dict[str, float]
    support: dict[str, int]


def score(predicted: Tensor, labels: Sequence[int], answers: Sequence[str]) -> Scores | None:
    """Scores predicted [N] against labels, both places in `answers`. None without any label."""
    truth = torch.tensor(labels)
    labelled = truth != NO_LABEL
    if not labelled.any():
        return None
    sizes = truth[labelled].bincount(minlength=len(answers)).tolist()
    hits = truth[predicted == truth].bincount(minlength=len(answers)).tolist()
    recall = {
        name: hit / size for name, hit, size in zip(answers, hits, sizes, strict=True) if size
    }
    return Scores(
        images=len(truth),
        scored=sum(sizes),
        accuracy=sum(hits) / sum(sizes),
        balanced_accuracy=sum(recall.values()) / len(recall),
        recall=recall,
        support={name: size for name, size in zip(answers, sizes, strict=True) if size},
    )


def information(probabilities: Tensor) -> float:
    """(H(mean p) − mean H(p)) / ln K for p [N, K]: 1 if answers are sure and evenly spread."""
    overall, each = entr(probabilities.mean(0)).sum(), entr(probabilities).sum(1).mean()
    return (overall - each).item() / math.log(max(probabilities.shape[1], 2))
