"""Each loss term of each stage, from the log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

MOST_POINTS = 200


class Curve(NamedTuple):
    title: str
    first: float
    last: float
    low: float
    high: float
    steps: int
    points: str  # for an SVG polyline in a box of 100 by 100


def loss_curves(events: Iterable[Mapping[str, Any]]) -> list[Curve]:
    """A stage's episodes follow one another in one curve."""
    series, steps = defaultdict(list), defaultdict[str, dict[int, int]](dict)
    for event in events:
        for term, value in event.get("losses", {}).items():
            model = f", model {event['member'] + 1}" if event["member"] else ""
            title = f"{event['stage']}: {term}{model}"
            steps[title][event["episode"]] = event["step"]
            if isfinite(value):
                series[title].append(value)
    return [_curve(title, values, sum(steps[title].values())) for title, values in series.items()]


def _curve(title: str, values: list[float], steps: int) -> Curve:
    runs = np.array_split(values, min(len(values), MOST_POINTS))
    means = [run.mean() for run in runs] * (2 if len(values) == 1 else 1)
    low, high = min(means), max(means)
    heights = [(high - mean) / (high - low) if high > low else 0.5 for mean in means]
    points = (f"{100 * i / (len(means) - 1):.1f},{100 * y:.1f}" for i, y in enumerate(heights))
    return Curve(title, values[0], values[-1], low, high, steps, " ".join(points))
