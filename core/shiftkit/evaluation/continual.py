"""What a run over several episodes learnt, forgot and kept."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from shiftkit.engine.model import Model

Record = Mapping[str, Any]


def bytes_kept(models: Sequence[Model]) -> int:
    """The size of all that memories and samplers carry from one episode to the next."""
    return sum(
        tensor.nbytes
        for model in models
        for part in model.parts.values()
        if part.spec.kind in ("memory", "sampler")
        for tensor in part.state_dict().values()
    )


def forgetting(history: Sequence[float]) -> float:
    """From a domain's scores since it was learnt: the best earlier one, less the last."""
    return max(history[:-1]) - history[-1]


def summarise(
    records: Sequence[Record], stands_for: Mapping[int, str], others: Sequence[str], metric: str
) -> dict[str, Any]:
    """The matrix of episode by set, from the last record of each episode, and its summary.

    Its columns are the sets that `stands_for` each domain, and then the `others`.
    """
    rows = list({record["episode"]: record for record in records}.values())
    final = rows[-1]["sets"]
    averaged = {n: name for n, name in sorted(stands_for.items()) if metric in final[name]}
    columns = [*averaged.values(), *(name for name in others if metric in final[name])]

    def matrix(key: str) -> list[list[float | None]]:
        return [[row["sets"].get(name, {}).get(key) for name in columns] for row in rows]

    ends = [row for row in rows if row["chunk"] == row["chunks"]]
    histories = [
        [later["sets"][name][metric] for later in ends[place:] if name in later["sets"]]
        for place, row in enumerate(ends)
        for domain, name in averaged.items()
        if domain in row["domains"]
    ]
    losses = [forgetting(history) for history in histories if len(history) > 1]
    last = [final[name] for name in averaged.values()]
    summary = {
        "sets": columns,
        "episodes": list(map(_title, rows)),
        "matrix": matrix(metric),
        "averaged": list(averaged.values()),
        "final_mean": fmean(each[metric] for each in last) if last else None,
        "final_pooled": _pooled(last, "accuracy", "scored") if last else None,
        "forgetting": fmean(losses) if losses else None,
    }
    if last and all("routing" in each for each in last):
        summary |= {
            "routing": matrix("routing"),
            "final_routing": _pooled(last, "routing", "images"),
        }
    return summary


def _pooled(sets: Sequence[Record], key: str, size: str) -> float:
    return fmean([each[key] for each in sets], [each[size] for each in sets])


def _title(record: Record) -> str:
    chunk = f", chunk {record['chunk']} of {record['chunks']}" if record["chunks"] > 1 else ""
    return f"{record['episode']}: {record['kind']}{chunk}"
