"""What a model has computed, kept until a part that it depends on changes."""

from collections.abc import Callable, Collection, Hashable
from weakref import WeakKeyDictionary

from torch import Tensor

from shiftkit.data.pool import Pool
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.wiring import with_parts_read

# A view's outputs, by name.
Known = dict[str, Tensor]
NO_ROUTE = -2


class Memo:
    def __init__(self, recipe: Recipe) -> None:
        prompts = recipe.model.image_prompts()
        query = ["backbone"]
        encoded = [*query, *prompts, "router"] if prompts else query
        # The parts behind each output. Any other output depends on the whole classifier.
        self._behind = {
            name: set(with_parts_read(recipe, parts))
            for name, parts in (
                ("query", query),
                ("route", [*query, "router"]),
                ("encoded", encoded),
            )
        }
        self._behind["settled_route"] = self._behind["settled_encoded"] = self._behind["query"]
        self._classifier = set(with_parts_read(recipe, recipe.model.specs().keys() - {"predictor"}))
        self._whatever_the_route = {"query"} if prompts else {"query", "encoded"}
        if (router := recipe.model.router) and router.routed_together() > 1:
            self._whatever_the_route = set()  # routed chunks then have other sizes
        self._settles = bool(prompts) and all(each.per_domain() for each in prompts.values())
        # The domains below this one have had their episodes, so their own prompts are final.
        self.first_live_domain = 0
        self._passes: WeakKeyDictionary[Pool, dict[Hashable, dict[int, Known]]]
        self._passes = WeakKeyDictionary()
        self._values: dict[Hashable, tuple[Collection[str], Tensor]] = {}

    def chunks(self, pool: Pool, manner: tuple[str, bool]) -> dict[int, Known]:
        """What still holds of passes over `pool`, by each chunk's first row. Callers add to it.

        The manner is a precision, and whether the rows are routed.
        """
        manners, (precision, routed) = self._passes.setdefault(pool, {}), manner
        own = manners.setdefault(manner, {})
        for start, known in manners.get((precision, not routed), {}).items():
            for name in self._whatever_the_route & known.keys():
                own.setdefault(start, {}).setdefault(name, known[name])
        return own

    def once(self, key: Hashable, parts: Collection[str], compute: Callable[[], Tensor]) -> Tensor:
        if key not in self._values:
            self._values[key] = parts, compute()
        return self._values[key][1]

    def forget_values(self, changed: Collection[str]) -> None:
        for key, (parts, _) in list(self._values.items()):
            if not set(changed).isdisjoint(parts):
                del self._values[key]

    def changed(self, names: Collection[str]) -> None:
        self.forget_values(names)
        if self._classifier.isdisjoint(names):
            return
        valid = {output for output, parts in self._behind.items() if parts.isdisjoint(names)}
        for manners in self._passes.values():
            for known in (known for chunks in manners.values() for known in chunks.values()):
                if (
                    self._settles
                    and "encoded" not in valid
                    and known.keys() >= {"route", "encoded"}
                ):
                    self._settle(known)
                for stale in known.keys() - valid:
                    del known[stale]

    def _settle(self, known: Known) -> None:
        """A row that went through a final prompt need not pass again while its route stays."""
        route = known["route"]
        final = (route >= 0) & (route < self.first_live_domain)
        known["settled_route"] = route.where(final, NO_ROUTE)
        known["settled_encoded"] = known["encoded"]
