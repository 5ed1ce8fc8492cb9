"""Plans and scores as tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shiftkit.recipe.plan import Plan
from shiftkit.recipe.schema import Stage

# Output that goes to a file or a pipe keeps each row on one line.
UNWRAPPED = 1000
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
    for name, after in metrics["after"].items():
        unlabelled = "" if "accuracy" in after else ", no labels"
        rows.append([f"{name} ({after['images']} images{unlabelled})"])
        columns = [metrics[moment][name] for moment in moments]
        rows += [
            [f"  {MEASURES[key]}", *(_percent(each[key]) for each in columns)]
            for key in dict.fromkeys([chosen, *MEASURES])
            if key in after
        ]
        if "unrefined" in after:
            plain = (_percent(each["unrefined"][chosen]) for each in columns)
            rows.append([f"  {MEASURES[chosen]}, unrefined", *plain])
        if "before" in moments:
            rows.append(["  predictions changed", "", _percent(after["changed"])])
    if rows:
        print()
        show_table(("", *moments), rows)
    for name, after in metrics["after"].items():
        _mention_unscored(after, f" in {name}")
    if "continual" in metrics:
        _show_continual(metrics["continual"], MEASURES[chosen])


def _show_continual(summary: Mapping[str, Any], measure: str) -> None:
    print()
    if summary["sets"]:
        rows = zip(summary["episodes"], summary["matrix"], strict=True)
        headings = (f"{measure} after episode", *summary["sets"])
        show_table(headings, ([episode, *map(_percent, row)] for episode, row in rows))
    if summary["final_mean"] is not None:
        print(f"final mean {_percent(summary['final_mean'])} over {', '.join(summary['averaged'])}")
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


def _percent(share: float) -> str:
    return f"{share:.1%}"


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
    show_table(("episode", "stage", "length", "trains", "losses", "fits"), rows)
    if size := recipe.data.chunk_size:
        print(f"Each target arrives in chunks of up to {size} images, and each is an episode.")
    print("The recipe is valid. The backbone's name and image size are checked when it runs.")
    if missing := plan.missing_data():
        print(f"To run, it needs {' and '.join(missing)}.")


def _describe(stage: Stage) -> tuple[str, ...]:
    fits = [f"{name} ({fit.when})" for name, fit in stage.fit.items()]
    limits = {"epochs": stage.epochs, "steps": stage.steps}
    return (
        " or ".join(f"{count} {unit}" for unit, count in limits.items() if count is not None),
        ", ".join(stage.train),
        ", ".join(stage.losses),
        ", ".join(fits + ["BatchNorm's statistics"] * bool(stage.renormalise)),
    )
