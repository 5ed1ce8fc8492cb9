"""All the parts of one run, and the path of an image through them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from shiftkit.data.batch import Batch
from shiftkit.data.pool import Pool
from shiftkit.data.preprocessing import Preprocessing, centre_offset
from shiftkit.engine.normalisers import normalisers, statistics_held, with_running_statistics
from shiftkit.parts import Part, Prompting, Setup
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.wiring import with_parts_read
from shiftkit.seeds import reseed

# Named outputs, by the first row of their chunk.
Outputs = dict[int, dict[str, Tensor]]


def settle_preprocessing(recipe: Recipe) -> Preprocessing:
    """The backbone's own, with what the recipe says under `[data]`."""
    data, spec = recipe.data, recipe.model.backbone
    if spec is not None:
        own = spec.load_class().preprocessing(spec, data.image_size)
    else:
        assert data.image_size is not None
        own = Preprocessing(data.image_size)
    return replace(own, resize=data.resize or own.resize, crop=data.crop or own.crop)


class Model:
    def __init__(
        self,
        recipe: Recipe,
        classes: tuple[str, ...],
        preprocessing: Preprocessing,
        device: torch.device,
        *,
        precision: str = "fp32",
        member: int = 0,
        restoring: bool = False,
    ) -> None:
        """Builds the recipe's parts; when `restoring`, only those that prediction uses."""
        self.classes, self.preprocessing, self.device = classes, preprocessing, device
        self.precision = precision
        self.parts: dict[str, Any] = {}
        self._outputs: WeakKeyDictionary[Pool, dict[object, Outputs]] = WeakKeyDictionary()
        self._classifier = with_parts_read(recipe, recipe.model.specs())

        # A part that reads the backbone's output cannot be sized by the neck's.
        before_neck = ["backbone", "router", *recipe.model.prompts, "neck"]
        self._below_neck = set(with_parts_read(recipe, before_neck[:-1]))
        self._neck_and_head = set(with_parts_read(recipe, ["neck", "head"]))
        specs = recipe.specs()
        setup = Setup(classes, preprocessing, 0, device, restoring, self.parts.__getitem__)
        for name in dict.fromkeys([*before_neck, *(self._classifier if restoring else specs)]):
            if spec := specs.get(name):
                reseed(recipe.seed, member, name)
                part = self.parts[name] = spec.load_class()(spec, setup).to(device)
                if name in ("backbone", "neck"):
                    setup = replace(setup, width=part.width)
        for part in self.parts.values():
            for parameter in part.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.to(memory_format=torch.channels_last)

        self.prompts = [self.parts[name] for name in recipe.model.prompts]
        self.router = self.parts.get("router")
        self.neck = self.parts.get("neck", nn.Identity())
        self.batch_norms = with_running_statistics(self.parts[name] for name in self._classifier)
        self.set_training(())

    @property
    def head(self) -> Part[Any]:
        return self.parts["head"]

    def encode(self, images: Tensor, prompts: Sequence[Prompting] = ()) -> Tensor:
        # Only the backbone runs in low precision. Heads, losses and covariances get fp32.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            return self.parts["backbone"](images, prompts).float()

    def centred(self, batch: Batch) -> Batch:
        """The batch without whatever margin its images have beyond the backbone's size."""
        height, width = self.preprocessing.size
        if batch.images is None or batch.images.shape[-2:] != self.preprocessing.stored_size:
            return batch
        top, left = map(centre_offset, batch.images.shape[-2:], (height, width))
        return batch.replace(images=batch.images[..., top : top + height, left : left + width])

    def set_training(self, names: Collection[str], normalisers_only: bool = False) -> None:
        """Puts the named parts in training mode, and the rest in evaluation mode."""
        for name, part in self.parts.items():
            part.train(name in names and not normalisers_only)
            for layer in normalisers(part) if name in names and normalisers_only else ():
                layer.train()

    def statistics_held(self, held: bool) -> AbstractContextManager[None]:
        return statistics_held(self.batch_norms if held else ())

    def take_notes(self) -> dict[str, Tensor]:
        """What the parts have noted since it was last asked, keyed "PART.NAME"."""
        return {
            f"{name.rpartition('/')[2]}.{key}": part.notes.pop(key)
            for name, part in self.parts.items()
            for key in list(part.notes)
        }

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """For scores and predictions, which should not depend on the hardware."""
        precision, self.precision = self.precision, "fp32"
        try:
            yield
        finally:
            self.precision = precision

    def outputs_on(self, pool: Pool, routed: bool) -> Outputs:
        """What is still valid of earlier passes over `pool`. The caller adds to it."""
        return self._outputs.setdefault(pool, {}).setdefault((self.precision, routed), {})

    def changed(self, names: Collection[str]) -> None:
        """Forgets the outputs that depend on the named parts."""
        if not self._below_neck.isdisjoint(names):
            self._outputs.clear()
        elif not self._neck_and_head.isdisjoint(names):
            for passes in self._outputs.values():
                for known in (known for chunks in passes.values() for known in chunks.values()):
                    for stale in known.keys() - {"query", "route", "encoded"}:
                        del known[stale]

    def state(self, names: Collection[str] | None = None) -> dict[str, Tensor]:
        """A copy of the named parts' state, or of every part's, keyed "PART.TENSOR"."""
        return {
            f"{name}.{key}": tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name in (self.parts if names is None else names)
            for key, tensor in self.parts[name].state_dict().items()
        }

    def load(self, state: Mapping[str, Tensor], names: Collection[str] | None = None) -> None:
        names = self.parts if names is None else names
        for name in names:
            self.parts[name].load_state_dict(under(f"{name}.", state))
        self.changed(names)


def under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
