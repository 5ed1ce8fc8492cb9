"""A sweep from start to finish."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import shiftkit
from shiftkit import ShiftkitError, did_you_mean
from shiftkit_sweep import launch
from shiftkit_sweep.grid import Cell, Grid
from shiftkit_sweep.pairs import PathLike, Paths, listed, make_pairs
from shiftkit_sweep.results import SELECTED, Results, make_rows, outcomes
from shiftkit_sweep.scores import Scores, Selection
from shiftkit_sweep.settings import OWN_FLAGS, fixed_changes, varied_changes
from shiftkit_sweep.tables import write_tables

MARKER = ".shiftkit-sweep"


def sweep(
    recipes: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    domains: Paths = None,
    leave_one_out: bool = False,
    pairs: Sequence[tuple[Paths, Paths]] = (),
    source: Paths = None,
    target: Paths = None,
    seeds: int | Sequence[int] = 3,
    vary: Mapping[str, Sequence[Any]] | Iterable[str] = (),
    set: Mapping[str, Any] | Iterable[str] = (),
    select: Selection | Sequence[Selection] = (),
    devices: str | Sequence[str] = (),
    cluster: str | None = None,
    job: Mapping[str, Any] | None = None,
    progress: bool = True,
    **changes: Any,
) -> Results:
    """Runs each recipe on each pair of domains, with each seed and each setting, into `out`.

    Runs that have finished there are not repeated, and one that fails is listed in the result's
    `failed`. `changes`, such as `backbone` or `test`, are as for `shiftkit.run`.
    """

    def say(text: str) -> None:
        if progress:
            print(text, file=sys.stderr, flush=True)

    for name in OWN_FLAGS.keys() & changes.keys():
        raise TypeError(f"unexpected keyword argument '{name}'. Did you mean '{name}s'?")
    names = list(dict.fromkeys(map(os.fspath, listed(recipes))))
    numbers = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds))
    if not names or not numbers:
        raise ShiftkitError("a sweep needs a recipe and a seed. Give at least one of each.")
    places = _devices(devices, cluster, job, names[0])
    columns = make_pairs(
        domains, leave_one_out, [*pairs, *[(source, target)] * bool(source or target)]
    )
    if tests := changes.get("test"):
        if len(columns) > 1:
            raise ShiftkitError("--test would score every pair alike. Use --source and --target.")
        columns = [columns[0].tested_on(tests)]
    folder = Path(out).expanduser().absolute()
    _check_free(folder)

    grid = Grid(names, columns, numbers, fixed_changes(set), varied_changes(vary), changes, folder)
    cells = list(grid.cells(say))
    metric, selections = _metric(cells), _selections(cells, listed(select))
    for cell in (cell for cell in cells if cell.refusal):
        say(f"Refused {cell.title}: {cell.refusal}")

    jobs = {each.folder: each for cell in cells for each in cell.jobs}
    ended: dict[Path, Scores | str] = {
        path: Scores.of(metrics) for path, each in jobs.items() if (metrics := each.metrics())
    }
    waiting = [each for path, each in jobs.items() if path not in ended]
    say(f"{len(jobs)} runs, of which {len(ended)} have finished already.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    for each in waiting:
        each.error_file.unlink(missing_ok=True)

    def tabulate() -> Results:
        runs = [run for cell in cells for run in outcomes(cell, numbers, ended)]
        results = Results(folder, metric, numbers, runs, list(make_rows(runs, selections)))
        write_tables(results)
        return results

    if cluster and waiting:
        running = launch.on_cluster(waiting, cluster, job or {}, folder / "jobs")
    elif len(places) > 1:
        running = launch.on_devices(waiting, places)
    else:
        running = launch.in_this_process(waiting, next(iter(places), None), say, progress)
    results = tabulate()
    for each in running:
        metrics = each.metrics()
        end = ended[each.folder] = Scores.of(metrics) if metrics else each.error() or "it vanished."
        say(f"[{len(ended)}/{len(jobs)}] {each.title}: {_verdict(end)}")
        results = tabulate()
    return results


def _verdict(end: Scores | str) -> str:
    if isinstance(end, str):
        return f"failed: {end}"
    return "done" if end.score is None else f"{end.score:.1%}"


def _devices(
    given: str | Sequence[str], cluster: str | None, job: Mapping[str, Any] | None, recipe: str
) -> list[str]:
    names = [name.strip() for each in listed(given) for name in each.split(",")]
    devices = [f"cuda:{name}" if name.isdigit() else name for name in names]
    if devices and cluster:
        raise ShiftkitError("--devices: the cluster gives each job its device. Remove it.")
    if job and not cluster:
        raise ShiftkitError("--job describes a cluster's jobs. Add --cluster slurm.")
    for device in devices:
        shiftkit.check(recipe, device=device)
    return devices


def _check_free(folder: Path) -> None:
    taken = folder.is_file() or any(folder.glob("[!.]*"))
    if taken and not (folder / MARKER).exists():
        raise ShiftkitError(f"{folder} holds something that is no sweep. Choose another --out.")


def _metric(cells: Sequence[Cell]) -> str:
    metrics = {cell.metric: cell.recipe for cell in cells if not cell.refusal}
    if not metrics:
        raise ShiftkitError(f"{cells[0].title}: {cells[0].refusal}")
    if len(metrics) > 1:
        each = " and ".join(f"{recipe} reports {metric}" for metric, recipe in metrics.items())
        raise ShiftkitError(f"{each}. Choose one, as in --set metric=accuracy.")
    return next(iter(metrics))


def _selections(cells: Sequence[Cell], chosen: list[Selection]) -> list[Selection]:
    """By default, source validation if every varied recipe has it, or else the label-free one."""
    varied = [cell for cell in cells if cell.setting and not cell.refusal]
    unvalidated = [cell.recipe for cell in varied if not cell.has_validation]
    for name in chosen:
        if name not in SELECTED:
            raise ShiftkitError(f"--select: there is no '{name}'. {did_you_mean(name, SELECTED)}")
    if chosen and not any(cell.setting for cell in cells):
        raise ShiftkitError("--select chooses among settings. Add --vary KEY=A,B.")
    if "source" in chosen and unvalidated:
        raise ShiftkitError(
            f"--select source: {unvalidated[0]} holds no images out. Add --set data.holdout=0.1."
        )
    if "label-free" in chosen and not all(cell.has_target for cell in varied):
        raise ShiftkitError("--select label-free: it scores a target's images. Add --target.")
    return list(dict.fromkeys(chosen)) or ["label-free" if unvalidated else "source"]
