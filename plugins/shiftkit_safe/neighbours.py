"""Pairs of images that look alike to a model, and what they say of its predictions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from shiftkit.parts import Rows

NEIGHBOURS = 10
# Neighbours are sought within blocks of rows, so that time grows as their number does.
BLOCK = 8192
ROWS_AT_ONCE = 1024


def mutual_pairs(features: Tensor, count: int) -> Tensor:
    """Pairs [P, 2] of features [N, D] that are each among the other's `count` nearest by cosine.

    An image of a rare class has common ones for neighbours, but is seldom theirs.
    """
    unit, count = normalize(features), min(count, len(features) - 1)
    chunks = []
    for start in range(0, len(unit), ROWS_AT_ONCE):
        similarity = unit[start : start + ROWS_AT_ONCE] @ unit.T
        similarity.diagonal(start).fill_(-math.inf)
        chunks.append(similarity.topk(count).indices)
    nearest = torch.cat(chunks)
    own = torch.arange(len(unit), device=unit.device)[:, None].expand_as(nearest)
    mutual = (nearest[nearest] == own[:, :, None]).any(2)
    return torch.stack([own, nearest], 2)[mutual & (own < nearest)]


def look_alikes(rows: Rows) -> Tensor:
    """Mutual pairs [P, 2] of positions, among no more neighbours than half an average class."""
    total, device = len(rows), rows.features.device
    blocks, classes = math.ceil(total / BLOCK), len(rows.logits.argmax(1).unique())
    count = min(max(total // blocks // classes // 2, 2), NEIGHBOURS)
    # Each domain's rows are in the order of a hash, so every n-th one is a fair sample.
    samples = (torch.arange(first, total, blocks, device=device) for first in range(blocks))
    return torch.cat([each[mutual_pairs(rows.features[each], count)] for each in samples])


def spread(values: Tensor, pairs: Tensor, hops: int) -> Tensor:
    """Replaces each row of values [N, K] by its mean with its partners', `hops` times."""
    own = torch.arange(len(values), device=values.device)
    edges = torch.cat([pairs.T, pairs.T.flip(0), own.expand(2, -1)], 1)
    weights = 1 / edges[0].bincount()[edges[0]]
    mean = torch.sparse_coo_tensor(edges, weights, check_invariants=False).coalesce()
    for _ in range(hops):
        values = mean @ values
    return values


def split(rows: Rows, pairs: Tensor) -> Tensor:
    """Whether the model puts the two images of each pair in different classes [P]."""
    first, second = rows.logits.argmax(1)[pairs.T]
    return first != second
