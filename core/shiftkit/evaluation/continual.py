"""What a run over several episodes learnt, forgot and kept."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from shiftkit.engine.model import Model
from shiftkit.recipe.scenario import Episode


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


def sets_by_domain(names: Mapping[str, Mapping[int, str]], domains: int) -> dict[int, str]:
    """The scored set that stands for each domain, given the sets by key and number.

    It is the domain's test set if there is one for each domain, or for each target, in order.
    Otherwise it is a source's validation images, or the target itself.
    """
    tests = list(names["test"].values())
    tested = range(domains) if len(tests) == domains else names["target"]
    own = {**names["validation"], **names["target"]}
    return own | dict(zip(tested, tests, strict=True)) if len(tests) == len(tested) else own


def summarise(
    episodes: Sequence[Episode],
    records: Sequence[Mapping[str, Any]],
    stands_for: Mapping[int, str],
    metric: str,
) -> dict[str, Any]:
    """The matrix of episode by set, from the last record of each episode, and its summary."""
    last = {record["episode"]: record for record in records}
    final = records[-1]["sets"]
    columns = [name for name, scores in final.items() if metric in scores]
    matrix = {n: {name: each["sets"][name][metric] for name in columns} for n, each in last.items()}

    ends = [episodes[n] for n in last if episodes[n].chunk == episodes[n].chunks]
    histories = {
        stands_for[domain]: [matrix[later.number][stands_for[domain]] for later in ends[place:]]
        for place, episode in enumerate(ends)
        for domain in episode.sets[episode.kind]
        if stands_for.get(domain) in columns
    }
    losses = [forgetting(history) for history in histories.values() if len(history) > 1]
    return {
        "sets": columns,
        "episodes": [_title(episodes[number]) for number in matrix],
        "matrix": [list(row.values()) for row in matrix.values()],
        "averaged": list(histories),
        "final_mean": fmean(each[-1] for each in histories.values()) if histories else None,
        "forgetting": fmean(losses) if losses else None,
    }


def _title(episode: Episode) -> str:
    chunk = f", chunk {episode.chunk} of {episode.chunks}" if episode.chunks > 1 else ""
    return f"{episode.number}: {episode.kind}{chunk}"
