"""The sets that a run scores: their names, and the domain that each is from."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from shiftkit.data.domains import Domain, RunData


@dataclass(frozen=True)
class ScoredSet:
    key: str  # under `[data]`
    images: Domain
    digest: str
    origin: int | None


def scored_sets(data: RunData, earlier: Sequence[Mapping[str, Any]]) -> dict[str, ScoredSet]:
    """By name. A set in the `earlier` records is known by its pixels, wherever it now lies."""
    met = {name: each for record in earlier for name, each in record["sets"].items()}
    sets: dict[str, ScoredSet] = {}
    for key in ("validation", "target", "test") if data.classes else ():
        group = {n: domain for n, domain in data.domains[key].items() if len(domain.pool)}
        digests = {n: _digest(domain.digests) for n, domain in group.items()}
        known = {each["digest"]: name for name, each in met.items() if name.startswith(key)}
        # Validation images belong to a new source, even if an earlier one had the same.
        names = {
            n: known.pop(digests[n]) for n in group if digests[n] in known and key != "validation"
        }
        origins = _origins(data, key, [n for n in group if n not in names])
        titles = [domain.name for domain in group.values()]
        for number, domain in group.items():
            title, taken = f"{key} {domain.name}", met.keys() | sets.keys()
            if number in names:
                name, origin = names[number], met[names[number]].get("domain")
            else:
                numbered = (f"{title} #{n}" for n in count(1 + (title in taken)))
                alone = titles.count(domain.name) == 1 and title not in taken
                name = title if alone else next(each for each in numbered if each not in taken)
                origin = origins.get(number)
            sets[name] = ScoredSet(key, domain, digests[number], origin)
    return sets


def _origins(data: RunData, key: str, new: Sequence[int]) -> Mapping[int, int]:
    if key != "test":
        return {} if key == "target" and data.tasks else {number: number for number in new}
    if data.survey.tested:
        return dict(enumerate(data.survey.tested))
    # Test sets stand for domains if there is one for each new one, or for each, in order.
    sources, targets = list(data.domains["source"]), list(data.domains["target"])
    every = range(len(data.tasks)) if data.tasks else [*sources, *targets]
    for numbers, domains in ((new, sources if data.tasks else targets), (data.domains[key], every)):
        if len(numbers) == len(domains):
            return dict(zip(numbers, domains, strict=True))
    return {}


def _digest(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
