"""One offline page, made from the files of a run folder alone."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined


class Curve(NamedTuple):
    title: str
    values: list[float]
    points: str  # for an SVG polyline in a box of 100 by 100


def loss_curves(events: list[dict[str, Any]]) -> list[Curve]:
    series = defaultdict(list)
    for event in events:
        for term, value in event.get("losses", {}).items():
            model = f", model {event['member'] + 1}" if event["member"] else ""
            series[f"{event['stage']}: {term}{model}"].append(value)
    return [Curve(title, values, _points(values)) for title, values in series.items()]


def _points(values: list[float]) -> str:
    high, span = max(values), (max(values) - min(values)) or 1
    last = max(len(values) - 1, 1)
    return " ".join(
        f"{100 * i / last:.1f},{100 * (high - v) / span:.1f}" for i, v in enumerate(values)
    )


def write_report(folder: Path) -> None:
    environment = Environment(
        loader=PackageLoader("shiftkit_report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}%"
    metrics = json.loads((folder / "metrics.json").read_bytes())
    events = [json.loads(line) for line in (folder / "log.jsonl").read_bytes().splitlines()]
    page = environment.get_template("report.html.jinja").render(
        manifest=json.loads((folder / "manifest.json").read_bytes()),
        before=metrics.get("before"),
        after=metrics["after"],
        metric=metrics["metric"],
        continual=metrics.get("continual"),
        caveats=metrics.get("caveats", ()),
        curves=loss_curves(events),
        recipe=(folder / "recipe.toml").read_text(encoding="utf-8"),
    )
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
