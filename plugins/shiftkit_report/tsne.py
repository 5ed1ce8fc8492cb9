"""t-SNE (van der Maaten and Hinton, 2008) for a few hundred points.

It takes a tenth of a second, which is less than importing scikit-learn's would.
"""

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float32]

PERPLEXITY = 20
STEPS, EXAGGERATED_STEPS, EXAGGERATION = 160, 40, 4


def tsne(features: Matrix, start: Matrix | None = None) -> Matrix:
    """[N, 2] from [N, D], by their directions. Two maps with one `start` come out alike."""
    directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    directions -= directions.mean(0)
    gram = directions @ directions.T
    wanted = affinities(squared_distances(gram))
    if start is None:
        start = np.linalg.eigh(gram)[1][:, -2:]  # the two principal components
    points = 0.1 * (start - start.mean(0)) / start.std().clip(1e-12)
    velocity = np.zeros_like(points)
    for step in range(STEPS):
        early = step < EXAGGERATED_STEPS
        kernel = 1 / (1 + squared_distances(points @ points.T))
        np.fill_diagonal(kernel, 0)
        pull = ((EXAGGERATION * wanted if early else wanted) - kernel / kernel.sum()) * kernel
        gradient = pull.sum(1, keepdims=True) * points - pull @ points  # a quarter of equation 5
        velocity = (0.5 if early else 0.85) * velocity - len(points) / EXAGGERATION * gradient
        points += velocity
    return points


def squared_distances(gram: Matrix) -> Matrix:
    squares = gram.diagonal()
    return np.maximum(squares + squares[:, None] - 2 * gram, 0)


def affinities(distances: Matrix) -> Matrix:
    """[N, N], summing to 1. Each row's Gaussian is as wide as gives it the perplexity."""
    others = 1 - np.eye(len(distances), dtype=np.float32)
    nearest = np.where(others, distances, np.inf).min(1, keepdims=True)
    distances = (distances - nearest) * others
    wanted = np.log(min(PERPLEXITY, len(distances) / 3))
    log_precision = np.full_like(nearest, 5)
    for halving in range(12):
        energy = np.minimum(np.exp(log_precision) * distances, 30)  # clear of slow denormals
        weights = np.exp(-energy) * others
        total = weights.sum(1, keepdims=True)
        entropy = np.log(total) + (weights * energy).sum(1, keepdims=True) / total
        log_precision += np.sign(entropy - wanted) * 5 / 2**halving
    conditional = weights / total
    return (conditional + conditional.T) / (2 * len(distances))
