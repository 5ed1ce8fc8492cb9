"""SHOT's pseudo-labels: weighted k-means on the target's features, seeded by the classifier."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from shiftkit.parts import Labels, Rows, WholeSetLabeler
from shiftkit_shot import CentroidsSpec
from shiftkit_shot.open_set import two_means_threshold, uncertainty

# So that no table of every image against every class is ever made.
ROWS_AT_ONCE = 8192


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
    labels, blocks = probabilities.argmax(1), points.split(ROWS_AT_ONCE)
    sums, mass = probabilities.T @ points, probabilities.sum(0)
    sizes = labels.bincount(minlength=classes)
    for _ in range(rounds):
        eligible = mass > 0  # an empty class has no centroid
        if eligible_above is not None:
            eligible &= sizes > eligible_above
        if not eligible.any():
            break
        centroids = normalize(sums / (mass[:, None] + 1e-8))
        sums, nearest = torch.zeros_like(sums), []
        for block in blocks:
            nearest.append((block @ centroids.T).masked_fill_(~eligible, -torch.inf).argmax(1))
            sums += one_hot(nearest[-1], classes).to(block).T @ block
        labels = torch.cat(nearest)
        mass = labels.bincount(minlength=classes)
        sizes = mass if recount else sizes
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
