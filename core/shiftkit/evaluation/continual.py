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


def summarise(records: Sequence[Record], metric: str) -> dict[str, Any]:
    """The matrix of episode by set, from the last record of each episode, and its summary."""
    rows = list({record["episode"]: record for record in records}.values())
    final, standing = rows[-1]["sets"], [_stand_ins(row, metric) for row in rows]
    domains = {name: domain for each in standing for domain, name in each.items()}
    others = (name for row in rows for name, each in row["sets"].items() if metric in each)
    others = (name for name in others if not name.startswith("validation"))
    columns = list(dict.fromkeys([*sorted(domains, key=domains.__getitem__), *others]))

    def matrix(key: str) -> list[list[float | None]]:
        return [[row["sets"].get(name, {}).get(key) for name in columns] for row in rows]

    # A mean over only the domains that a continued run could score would hide its forgetting.
    averaged = standing[-1] if standing[-1].keys() == set(domains.values()) else {}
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
    if any("routing" in each for each in final.values()):
        routing = _pooled(last, "routing", "images") if last else None
        summary |= {"routing": matrix("routing"), "final_routing": routing}
    return summary


def _stand_ins(record: Record, metric: str) -> dict[int, str]:
    """The set that stands for each domain: its first test set, or else its own images."""
    stand_ins: dict[int, str] = {}
    for name in sorted(record["sets"], key=lambda name: not name.startswith("test")):
        if (scores := record["sets"][name]).keys() >= {"domain", metric}:
            stand_ins.setdefault(scores["domain"], name)
    return dict(sorted(stand_ins.items()))


def _pooled(sets: Sequence[Record], key: str, size: str) -> float:
    return fmean([each[key] for each in sets], [each[size] for each in sets])


def _title(record: Record) -> str:
    chunk = f", chunk {record['chunk']} of {record['chunks']}" if record["chunks"] > 1 else ""
    return f"{record['episode']}: {record['kind']}{chunk}"
