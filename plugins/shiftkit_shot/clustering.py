"""SHOT's pseudo-labels: weighted k-means on the target's features, seeded by the classifier."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from shiftkit.parts import Labels, Rows, WholeSetLabeler
from shiftkit_shot import CentroidsSpec
from shiftkit_shot.open_set import two_means_threshold, uncertainty


def centroid_labels(
    features: Tensor,
    probabilities: Tensor,
    *,
    rounds: int = 2,
    eligible_above: int | None = None,
    recount: bool = True,
) -> Tensor:
    """Labels [N] from features [N, D] and probabilities [N, K].

    Only a class with more than `eligible_above` images takes part. Without `recount`, that is
    decided once, by the classifier. If no class is eligible, the labels stay as they are.
    """
    classes = probabilities.shape[1]
    points = normalize(pad(features, (0, 1), value=1.0))
    affinity, labels = probabilities, probabilities.argmax(1)
    sizes = labels.bincount(minlength=classes)
    for _ in range(rounds):
        eligible = affinity.sum(0) > 0  # an empty class has no centroid
        if eligible_above is not None:
            eligible &= sizes > eligible_above
        if not eligible.any():
            break
        centroids = affinity.T @ points / (affinity.sum(0)[:, None] + 1e-8)
        cosines = points @ normalize(centroids).T
        labels = cosines.masked_fill(~eligible, -torch.inf).argmax(1)
        affinity = one_hot(labels, classes).to(points.dtype)
        if recount:
            sizes = labels.bincount(minlength=classes)
    return labels


class Centroids(WholeSetLabeler[CentroidsSpec]):
    def label(self, rows: Rows) -> Labels:
        known = torch.ones_like(rows.index, dtype=torch.bool)
        if self.spec.open_set:
            doubt = uncertainty(rows.probabilities)
            known = doubt <= two_means_threshold(doubt)
        labels = rows.logits.argmax(1)
        labels[known] = centroid_labels(
            rows.features[known],
            rows.probabilities[known],
            rounds=self.spec.rounds,
            eligible_above=self.spec.eligible_above,
            recount=not self.spec.open_set,
        )
        return Labels(labels, known.float())
