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
    for name, after in metrics["after"].items():
        unlabelled = "" if "accuracy" in after else ", no labels"
        rows.append([f"{name} ({after['images']} images{unlabelled})"])
        rows += [
            [f"  {title}", *(_percent(metrics[moment][name][key]) for moment in moments)]
            for key, title in MEASURES.items()
            if key in after
        ]
        if "before" in moments:
            rows.append(["  predictions changed", "", _percent(after["changed"])])
    if rows:
        print()
        show_table(("", *moments), rows)
    for name, after in metrics["after"].items():
        _mention_unscored(after, f" in {name}")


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
    print("The recipe is valid. The backbone's name and image size are checked when it runs.")
    if missing := plan.missing_data():
        print(f"To run, it needs {' and '.join(missing)}.")


def _describe(stage: Stage) -> tuple[str, ...]:
    limits = {"epochs": stage.epochs, "steps": stage.steps}
    return (
        " or ".join(f"{count} {unit}" for unit, count in limits.items() if count is not None),
        ", ".join(stage.train),
        ", ".join(stage.losses),
        ", ".join(f"{name} ({fit.when})" for name, fit in stage.fit.items()),
    )
