"""Following a stream back to its origins, to see that it holds what its readers need."""

from shiftkit.errors import did_you_mean, refuse
from shiftkit.recipe import wiring
from shiftkit.recipe.scenario import SET_IS_LABELLED, Episode
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.spec import SamplerSpec, Spec
from shiftkit.recipe.usage import Usage


class Flow:
    """The streams of one episode. Whatever it passes through is noted in `usage`."""

    def __init__(self, recipe: Recipe, episode: Episode, usage: Usage) -> None:
        self.recipe, self.episode, self.usage = recipe, episode, usage
        self.specs = recipe.specs()

    def has_rows(self, stream: str) -> bool:
        return wiring.draws_rows(self.recipe, wiring.stream_named(self.recipe, stream))

    def part(self, name: str, place: str, *kinds: str) -> Spec:
        fitting = {n: s for n, s in self.specs.items() if not kinds or s.kind in kinds}
        if name not in fitting:
            what = " or ".join(kinds) or "part"
            refuse(place, f"the recipe has no {what} '{name}'. {did_you_mean(name, fitting)}")
        return fitting[name]

    def feed(self, spec: Spec, needs: set[str], stream: str, place: str) -> None:
        """Checks that `stream` holds what the part at `place` needs."""
        _require(spec, needs, self._holds(stream, place, "labels" in needs), stream, place)

    def require_images(self, stream: str, place: str) -> None:
        if "images" not in self._holds(stream, place, False) or not self.has_rows(stream):
            refuse(place, f"'{stream}' does not draw images from a set or memory. Name another.")

    def _holds(
        self, name: str, place: str, labels_read: bool, children: tuple[str, ...] = ()
    ) -> set[str]:
        """What a batch of the stream holds: "images" or "features", and maybe "labels"."""
        if name in children:
            refuse(f"streams.{name}", "it is made from itself. Give it another origin.")
        stream = wiring.stream_named(self.recipe, name)
        self.usage.streams.add(name)
        own_place = f"streams.{name}"
        origin_place = place if stream.draw == [name] else own_place
        through = [self.part(n, own_place, "transform", "sampler") for n in stream.through]
        self.usage.parts.update(stream.through)
        for part in (each for each in through if isinstance(each, SamplerSpec) and not each.moves):
            refuse(f"{own_place}.through", f"'{part.use}' moves no rows. `draw` from it instead.")

        inherits = (labels_read and not stream.labels) or any(
            "labels" in t.needs() for t in through
        )
        origins = [self._origin(origin, origin_place) for origin in stream.draw]
        origins += [self._holds(n, own_place, inherits, (*children, name)) for n in stream.inputs]
        holds = set.intersection(*origins)
        if not holds & {"images", "features"}:
            refuse(own_place, "it mixes images with features. Give each a stream of its own.")
        if (len(stream.draw) > 1 or stream.chooses_rows) and not self.has_rows(name):
            refuse(own_place, "a sampler has no rows to pool or choose from. Draw from it alone.")
        domains = {each for origin in stream.draw for each in self.episode.sets.get(origin, ())}
        from_sets = self.episode.sets.keys() >= set(stream.draw)
        if stream.domains == "others" and from_sets and len(domains) < 2:
            refuse(
                f"{own_place}.domains", "'others' needs several domains. Give more, or use 'all'."
            )
        if stream.balanced and "labels" not in holds:
            refuse(f"{own_place}.balanced", "its labels are hidden. Set it to false.")

        for transform in through:
            _require(transform, transform.needs(), holds, name, f"{own_place}.through")
            if "features" in transform.gives():
                holds = holds - {"images"} | {"features"}
        if stream.labels:
            labeler = self.part(stream.labels, f"{own_place}.labels", "pseudo_labeler")
            _require(labeler, labeler.needs(), holds, name, f"{own_place}.labels")
            holds.add("labels")
            if labels_read or stream.skip_unlabelled:
                self.usage.parts.add(stream.labels)
        if stream.skip_unlabelled and "labels" not in holds:
            refuse(f"{own_place}.skip_unlabelled", "the stream has no labels. Set it to false.")
        return holds

    def _origin(self, name: str, place: str) -> set[str]:
        if name in self.episode.sets:
            return {"images", "labels"} if SET_IS_LABELLED[name] else {"images"}
        if name in SET_IS_LABELLED:
            refuse(
                place,
                f"scenario '{self.recipe.scenario}' hides '{name}' from a {self.episode.kind} "
                "episode. Choose another scenario, or other `episodes` for the stage.",
            )
        served = [n for n, spec in self.recipe.parts.items() if spec.kind in ("memory", "sampler")]
        if name not in served:
            known = [*self.episode.sets, *self.recipe.streams, *served]
            remedy = did_you_mean(name, set(known) - {name})
            refuse(place, f"there is no stream, set, memory or sampler '{name}'. {remedy}")
        spec = self.specs[name]
        if isinstance(spec, SamplerSpec) and not spec.draws:
            refuse(place, f"'{spec.use}' draws no rows. Send a stream `through` it instead.")
        self.usage.parts.add(name)
        return set(spec.gives())


def _require(spec: Spec, needs: set[str], holds: set[str], stream: str, place: str) -> None:
    if "labels" in needs and "labels" not in holds:
        refuse(
            place,
            f"'{spec.use}' needs labels, and '{stream}' shows none. "
            f"Name a pseudo-labeler in streams.{stream}.labels.",
        )
    if "images" in needs and "images" not in holds:
        refuse(place, f"'{spec.use}' needs images, and '{stream}' holds features. Use another.")
