"""A finished run's denoiser and adapters, set to work on new conditions."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from diffusers import T2IAdapter
from PIL.Image import Image
from torch import Tensor

import shiftkit
from shiftkit import ShiftkitError, some_of
from shiftkit.parts import Batch
from shiftkit_t2i.adapter import Adapter, Steering, features_of, require_fit
from shiftkit_t2i.conditions import Condition, Size, SuppliedMap
from shiftkit_t2i.diffusion import Denoiser
from shiftkit_t2i.output_files import Conditions
from shiftkit_t2i.pictures import as_pictures
from shiftkit_t2i.published import load_adapter
from shiftkit_t2i.small_denoiser import SmallDenoiser

if TYPE_CHECKING:
    from shiftkit import Run


class Guide(NamedTuple):
    """An adapter, and what extracts its maps or the column of metadata that names them."""

    network: T2IAdapter
    weight: float = 1.0
    extractor: Condition[Any] | None = None
    column: str | None = None

    def takes_images_as_maps(self, batch: Batch) -> bool:
        return self.extractor is None and self.column not in batch.extras

    def maps(self, batch: Batch, size: Size, ready: bool) -> Tensor:
        assert batch.images is not None
        if self.column and self.column in batch.extras:
            return batch.extras[self.column]
        return self.extractor.maps(batch, size) if self.extractor and not ready else batch.images


def adapters_of(run: Run) -> list[Adapter]:
    found = [part for part in run.parts.values() if isinstance(part, Adapter)]
    if not found:
        raise ShiftkitError(
            f"the run in {run.folder} has no adapter. Train one with `shiftkit run t2i-adapter`."
        )
    return found


def _guide(adapter: Adapter, run: Run) -> Guide:
    guide, condition = Guide(adapter.network, adapter.spec.strength), adapter.condition()
    if isinstance(condition, SuppliedMap):
        return guide._replace(column=condition.spec.name or next(iter(run.maps), None))
    return guide._replace(extractor=condition)


class Generation:
    def __init__(
        self, run: Run, further: Sequence[str], weights: Sequence[float], device: str
    ) -> None:
        own = adapters_of(run)
        self.run, self.until = run, own[0].spec.until
        self.denoiser: Denoiser[Any] = own[0].denoiser()
        self.guides = self._guides_of(run)
        for name in further:
            self.guides += self._load(name, device)
        if weights:
            if len(weights) != len(self.guides) or not all(map(math.isfinite, weights)):
                raise ShiftkitError(
                    f"there are {len(self.guides)} adapters, and the weights {list(weights)}. "
                    "Give one number as --weight for each, the run's own first, or none."
                )
            pairs = zip(self.guides, weights, strict=True)
            self.guides = [guide._replace(weight=weight) for guide, weight in pairs]

    def _load(self, name: str, device: str) -> list[Guide]:
        if Path(name, "manifest.json").is_file():
            return self._guides_of(shiftkit.load(name, device=device))
        network = load_adapter(name).to(self.denoiser.setup.device)
        require_fit(network, name, self.denoiser)
        return [Guide(network)]

    def _guides_of(self, run: Run) -> list[Guide]:
        adapters, name = adapters_of(run), str(run.folder)
        for adapter in adapters:
            require_fit(adapter.network, name, self.denoiser)
            if not _interchangeable(adapter.denoiser(), self.denoiser):
                raise ShiftkitError(
                    f"an adapter in {name} was trained with another small denoiser, and steers "
                    "only that one. Train the adapters to be summed in one run, on one denoiser."
                )
        return [_guide(each, run) for each in adapters]

    def choose(self, **options: object) -> None:
        """Changes the denoiser's options for sampling, where they are not None."""
        spec, given = self.denoiser.spec, {k: v for k, v in options.items() if v is not None}
        for name in given.keys() - type(spec).model_fields.keys():
            raise ShiftkitError(f"'{spec.use}' has no --{name.replace('_', '-')}. Leave it out.")
        self.denoiser.spec = type(spec).parse(spec.model_dump() | given)

    def read(self, places: Sequence[str], as_maps: bool) -> list[Conditions]:
        """Each place's images, in the order of the first's. They are matched by name."""
        if len(places) not in (1, len(self.guides)):
            raise ShiftkitError(
                f"there are {len(self.guides)} adapters and {len(places)} conditions. Give one "
                "--condition for all of them, or one for each."
            )
        columns: dict[str, set[str]] = {place: set() for place in places}
        for guide, place in zip(self.guides, cycle(places), strict=False):
            if guide.column and not as_maps:
                columns[place].add(guide.column)
        first, *others = (Conditions(p, *self.run.read(p, sorted(columns[p]))) for p in places)
        uses = {guide.takes_images_as_maps(first.rows) for guide in self.guides}
        if len(uses) > 1 and not others and not as_maps:
            raise ShiftkitError(
                "one adapter takes ready maps, and another takes images. Give a --condition for "
                "each, or add --maps if these are maps for all of them."
            )
        return [first, *(each.in_order_of(first) for each in others)]

    def pictures(
        self,
        conditions: Sequence[Conditions],
        as_maps: bool,
        prompt: str | None,
        domain: int | None,
        until: float | None,
        seed: int,
    ) -> Iterator[Image]:
        denoiser, look = self.denoiser, self._look(domain)
        count, at_once = len(conditions[0].names), denoiser.spec.batch_size
        for start in range(0, count, at_once):
            batches = [
                _on(denoiser.setup.device, c.rows[start : start + at_once]) for c in conditions
            ]
            steerings = [
                Steering(guide.network, guide.maps(batch, denoiser.size, as_maps), guide.weight)
                for guide, batch in zip(self.guides, cycle(batches), strict=False)
            ]
            rows = batches[0].replace(domain=torch.full_like(batches[0].domain, look))
            seeds = range(seed + start, seed + start + len(rows))
            noise = torch.cat([denoiser.noise(1, torch.Generator().manual_seed(n)) for n in seeds])
            with torch.no_grad():
                context, features = denoiser.context(rows, prompt), features_of(steerings, denoiser)
            images = denoiser.sample(
                noise, context, features, self.until if until is None else until
            )
            yield from as_pictures(images)

    def _look(self, domain: int | None) -> int:
        denoiser = self.denoiser
        if domain is None:
            return int(denoiser.looks()[-1])
        if not isinstance(denoiser, SmallDenoiser):
            raise ShiftkitError(f"'{denoiser.spec.use}' has no --domain. Use --prompt.")
        if domain not in (known := denoiser.trained.nonzero()[:, 0].tolist()):
            raise ShiftkitError(
                f"--domain: the denoiser has learnt {some_of(map(str, known), 12)}, counting the "
                "run's sources from 0 and then its targets. Choose one of them."
            )
        return domain


def _interchangeable(first: Denoiser[Any], second: Denoiser[Any]) -> bool:
    """Stable Diffusion's adapters carry over to its fine-tunings. A small denoiser's do not."""
    if not isinstance(first, SmallDenoiser) and not isinstance(second, SmallDenoiser):
        return True
    return torch.equal(first.unet.conv_in.weight, second.unet.conv_in.weight)


def _on(device: torch.device, batch: Batch) -> Batch:
    assert batch.images is not None
    extras = {name: values.to(device) for name, values in batch.extras.items()}
    index, domain, images = (each.to(device) for each in (batch.index, batch.domain, batch.images))
    return Batch(index, domain, images, extras=extras)
