"""The features of every scored set in one map, before and after."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shiftkit.parts import SetSample
from shiftkit_report.tsne import Matrix, tsne

MOST_POINTS, LEAST_POINTS = 400, 6
MOST_IN_LEGEND = 31
# Ten that are easy to tell apart. Later classes step round the hues by the golden angle.
COLOURS = (
    *("#2f7ed8", "#f28e2b", "#2ca35a", "#e04b4b", "#9467d6"),
    *("#a5713f", "#ee7fc3", "#8a929c", "#bdb51f", "#22bfd0"),
)


class Point(NamedTuple):
    x: float
    y: float
    colour: str
    mark: str  # "source", "wrong" or "plain"
    title: str


class Embedding(NamedTuple):
    maps: dict[str, list[Point]]  # by moment
    legend: dict[str, str]  # colours, by class
    marks: set[str]


def embed(
    samples: Mapping[str, SetSample], classes: list[str], moments: list[str]
) -> Embedding | None:
    # The source is only a backdrop, so it gets half as many points.
    weights = {name: 1 if each.is_source else 2 for name, each in samples.items()}
    rows = [
        (name, row)
        for name, each in samples.items()
        for row in range(
            min(len(each.labels), MOST_POINTS * weights[name] // sum(weights.values()))
        )
    ]
    if len(rows) < LEAST_POINTS:
        return None
    labels = [samples[name].labels[row] for name, row in rows]
    seen = {
        moment: {name: getattr(samples[name], moment) for name in samples} for moment in moments
    }
    said = {moment: [seen[moment][name].predicted[row] for name, row in rows] for moment in moments}
    shown = {
        label or each
        for moment in moments
        for label, each in zip(labels, said[moment], strict=True)
    }
    present = [name for name in dict.fromkeys([*classes, *sorted(shown)]) if name in shown]
    colours = {name: _colour(number) for number, name in enumerate(present)}

    maps, places = {}, None
    for moment in moments:
        features = np.stack([seen[moment][name].features[row] for name, row in rows])
        places = tsne(np.nan_to_num(features), start=places)
        maps[moment] = [
            Point(x, y, colours[label or answer], *_describe(name, samples[name], label, answer))
            for (x, y), (name, _), label, answer in zip(
                _fitted(places), rows, labels, said[moment], strict=True
            )
        ]
    marks = {point.mark for points in maps.values() for point in points}
    return Embedding(maps, colours if len(colours) <= MOST_IN_LEGEND else {}, marks)


def _colour(number: int) -> str:
    if number < len(COLOURS):
        return COLOURS[number]
    return f"hsl({number * 137.5 % 360:.0f} 65% {38 + number % 3 * 14}%)"


def _describe(name: str, sample: SetSample, label: str | None, answer: str) -> tuple[str, str]:
    is_wrong = label not in (None, answer)
    mark = "source" if sample.is_source else "wrong" if is_wrong else "plain"
    return mark, f"{name}: {f'{label}, taken for {answer}' if is_wrong else answer}"


def _fitted(places: Matrix) -> list[list[float]]:
    """In a box of 400 by 300."""
    shares = (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-12)
    return (shares * [400, 300]).round(1).tolist()
