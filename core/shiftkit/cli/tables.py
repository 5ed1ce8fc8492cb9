"""Plans and scores as tables."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shiftkit.recipe.plan import Plan
from shiftkit.recipe.schema import Stage

# Output that goes to a file or a pipe keeps each row on one line.
UNWRAPPED = 1000
LONGEST_HEADINGS = 100
MEASURES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "confidence": "mean confidence",
}


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, padding=(0, 1, 0, 2))
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    console.width = UNWRAPPED
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def show_outcome(metrics: Mapping[str, Any]) -> None:
    """Each set before and after, with what can be said of it when it has no labels."""
    moments = [moment for moment in ("before", "after") if moment in metrics]
    rows: list[Sequence[str]] = []
    chosen = metrics["metric"]
    summary = metrics.get("continual")
    # A run of many tasks is better seen in its matrix.
    in_matrix = summary and summary["sets"] and "before" not in metrics
    for name, after in metrics["after"].items():
        if in_matrix and "accuracy" in after:
            continue
        unlabelled = "" if "accuracy" in after else ", no labels"
        rows.append([f"{name} ({after['images']} images{unlabelled})"])
        columns = [metrics[moment][name] for moment in moments]
        rows += [
            [f"  {MEASURES[key]}", *(_percent(each[key]) for each in columns)]
            for key in dict.fromkeys([chosen, *MEASURES])
            if key in after
        ]
        if any(each.get("unrefined", each).get(chosen) != each.get(chosen) for each in columns):
            plain = (_percent(each["unrefined"][chosen]) for each in columns)
            rows.append([f"  {MEASURES[chosen]}, unrefined", *plain])
        if "before" in moments:
            rows.append(["  predictions changed", "", _percent(after["changed"])])
    if rows:
        print()
        show_table(("", *moments), rows)
    for name, after in metrics["after"].items():
        _mention_unscored(after, f" in {name}")
    if summary:
        _show_continual(summary, MEASURES[chosen])
    if len(sites := metrics.get("sites", ())) > 1:
        print()
        shares = ((name, _percent(each["routing"])) for name, each in sites.items())
        show_table(("site", "images that reach its own model"), shares)
    for caveat in metrics.get("caveats", ()):
        print(caveat)


def _show_continual(summary: Mapping[str, Any], measure: str) -> None:
    print()
    headings = summary["sets"]
    if sum(map(len, headings)) > LONGEST_HEADINGS:
        headings = [f"set {number}" for number in range(len(headings))]
        print(*map(": ".join, zip(headings, summary["sets"], strict=True)), sep="\n")
    for key, title in (("matrix", measure), ("routing", "routing accuracy")):
        if headings and key in summary:
            rows = zip(summary["episodes"], summary[key], strict=True)
            cells = ([episode, *map(_percent, row)] for episode, row in rows)
            show_table((f"{title} after episode", *headings), cells)
    if summary["final_mean"] is not None:
        mean, pooled = _percent(summary["final_mean"]), _percent(summary["final_pooled"])
        averaged = [headings[summary["sets"].index(name)] for name in summary["averaged"]]
        print(f"final mean {mean} over {', '.join(averaged)}")
        print(f"accuracy {pooled} on their images pooled")
    elif headings:
        print("No final mean or forgetting: that needs a --test for each task or domain.")
    if summary["forgetting"] is not None:
        print(f"forgetting {100 * summary['forgetting']:.1f} points")
    print(f"kept in memory: {summary['memory_bytes']:,} bytes")


def show_scores(scores: Mapping[str, Any]) -> None:
    rows = [(name, n, _percent(scores["recall"][name])) for name, n in scores["support"].items()]
    show_table(("class", "images", "recall"), rows)
    print(f"\naccuracy {_percent(scores['accuracy'])} on {scores['scored']} images")
    print(f"balanced accuracy {_percent(scores['balanced_accuracy'])}")
    _mention_unscored(scores)


def _mention_unscored(scores: Mapping[str, Any], where: str = "") -> None:
    if left_out := scores["images"] - scores.get("scored", scores["images"]):
        print(f"Not scored{where}: {left_out} images with no label, or of a class the model lacks.")


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def show_plan(plan: Plan) -> None:
    recipe = plan.recipe
    model = ", ".join(
        f"{slot} {getattr(spec, 'name', spec.use)}" for slot, spec in recipe.model.specs().items()
    )
    copies = len(plan.members())
    print(f"{plan.name}: scenario {recipe.scenario}; {model or 'no classifier'}")
    if copies > 1:
        print(f"{copies} models, one for each source, go through this plan:")
    rows = [
        (
            f"{episode.number}: {' + '.join(episode.sets)}",
            name,
            *_describe(recipe.stages[name]),
        )
        for episode in plan.episodes()
        for name in plan.stages(episode)
    ]
    if rows:
        show_table(("episode", "stage", "length", "trains", "losses", "fits"), rows)
    if plan.supplied:
        print("For its swapped parts, it also sets:")
        for key, value in plan.supplied.items():
            print(f"  {key} = {_as_toml(value)}")
    if about_fast := plan.about_fast():
        print(about_fast)
    if size := recipe.data.chunk_size:
        print(f"Each target arrives in chunks of up to {size} images, and each is an episode.")
    print("The recipe is valid. The backbone's name and image size are checked when it runs.")
    if missing := plan.missing_data():
        print(f"To run, it needs {' and '.join(missing)}.")


def _as_toml(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {_as_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value)


def _describe(stage: Stage) -> tuple[str, ...]:
    fits = [f"{name} ({fit.when})" for name, fit in stage.fit.items()]
    limits = {"epochs": stage.epochs, "steps": stage.steps}
    return (
        " or ".join(f"{count} {unit}" for unit, count in limits.items() if count is not None),
        ", ".join(stage.train),
        ", ".join(stage.losses),
        ", ".join(fits + ["BatchNorm's statistics"] * bool(stage.renormalise)),
    )
