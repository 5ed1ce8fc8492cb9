"""`metrics.json` in words and rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from shiftkit import some_of

type Record = Mapping[str, Any]

# Up to this many classes keep their order. Of more, those that moved most come first.
MOST_ROWS = 31


class ClassRow(NamedTuple):
    name: str
    images: int | None
    # Recall, or with no labels the number of predictions.
    before: float | None
    after: float


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def by_interest(sets: Record) -> list[str]:
    """Test sets, then targets, and last the source's validation images."""
    return sorted(sets, key=lambda name: (name.startswith("validation"), name.startswith("target")))


def outcome(metrics: Record) -> str:
    """What the run came to, in one sentence."""
    sets, metric = metrics["after"], metrics["metric"]
    measure = metric.replace("_", " ")
    if not sets:
        return "The run finished, and had no classifier's predictions to score."
    summary = metrics.get("continual", {})
    if len(averaged := summary.get("averaged", ())) > 1:
        return (
            f"After {len(summary['episodes'])} episodes, mean {measure} over {len(averaged)} sets "
            f"is {percent(summary['final_mean'])}."
        )
    name = by_interest(sets)[0]
    now, then = sets[name], metrics.get("before", {}).get(name)
    if metric not in now:
        images = f"the {now['images']:,} images of {name}"
        if not then:
            return f"The model was run on {images}, which have no labels to score it by."
        if not now["changed"]:
            return f"No prediction changed on {images}."
        return (
            f"Predictions changed on {percent(now['changed'])} of {images}, and without labels "
            "it is not known whether for the better."
        )
    if not then:
        return f"On {name}, {measure} is {percent(now[metric])}."
    if percent(then[metric]) == percent(now[metric]):
        return f"On {name}, {measure} stayed at {percent(now[metric])}{_lost(then, now)}."
    way = "rose" if now[metric] > then[metric] else "fell"
    return (
        f"On {name}, {measure} {way} from {percent(then[metric])} to {percent(now[metric])}"
        f"{_lost(then, now)}."
    )


def _lost(then: Record, now: Record) -> str:
    """A headline must not hide a class that the model has stopped finding."""
    halved = [name for name, recall in now["recall"].items() if recall < then["recall"][name] / 2]
    return f", and recall fell by over half for {some_of(halved, 3)}" if halved else ""


def class_rows(now: Record, then: Record | None) -> list[ClassRow]:
    key = "recall" if "recall" in now else "predicted"
    rows = [
        ClassRow(
            name, now.get("support", {}).get(name), then[key].get(name, 0) if then else None, value
        )
        for name, value in now[key].items()
    ]
    rows = [row for row in rows if row.images or row.before or row.after or len(rows) <= MOST_ROWS]
    if len(rows) <= MOST_ROWS:
        return rows
    if then:
        return sorted(rows, key=lambda row: -abs(row.after - (row.before or 0)))
    return sorted(rows, key=lambda row: row.after if key == "recall" else -row.after)
