"""What the accuracy benchmarks share: cases, rows and seeds from the command line, and a table."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import mean

import shiftkit


def without(*keys):
    return dict.fromkeys(keys, False)


SMALL_VIT = {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "image_size": 96}
UNAUGMENTED = without("parts.crop", "parts.flip", "streams.source")


def row(recipe, changes=(), small=()):
    """The changes in `small` apply only to a case that names its own, small backbone."""
    return lambda case: {
        "recipe": recipe,
        "set": dict(small if "backbone" in case else ()) | dict(changes),
    }


def continual(metrics):
    if "continual" not in metrics:
        return {"final mean": accuracies(metrics, "test")[0]}
    keys = ("final_mean", "final_pooled", "forgetting", "final_routing")
    summary = metrics["continual"]
    return {key.replace("_", " "): 100 * summary[key] for key in keys if key in summary}


def accuracies(metrics, key, moment="after"):
    """In percent, for each scored set under that key of `[data]`."""
    return [
        100 * each["accuracy"] for name, each in metrics[moment].items() if name.startswith(key)
    ]


def main(description, cases, rows, measure):
    """Runs each row on each case.

    `cases(DATA)` gives arguments of `shiftkit.run`. A row is a table for `set`, or a function from
    the case to other arguments. `measure` makes a run's metrics into columns. A case whose name
    ends in "-full" wants a GPU, and runs only when it is named.
    """
    names = list(cases(Path()))
    small = [name for name in names if not name.endswith("-full")]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("--cases", nargs="+", choices=names, default=small)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for name in arguments.cases:
        case = cases(arguments.data.resolve())[name]
        for row in arguments.rows:
            changes = rows[row](case) if callable(rows[row]) else {"set": rows[row]}
            run = case | changes | {"set": case.get("set", {}) | changes.get("set", {})}
            results = [_run(run, seed, measure) for seed in arguments.seeds]
            cells = (_cell(column, [each[column] for each in results]) for column in results[0])
            print(name, row, *cells, sep=" | ", flush=True)


def _run(arguments, seed, measure):
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        metrics = shiftkit.run(**arguments, seed=seed, out=out, progress=False).metrics
        return measure(metrics) | {"seconds": time.perf_counter() - started}


def _cell(column, values):
    return f"{column} {mean(values):.4g} ({', '.join(f'{value:.4g}' for value in values)})"
