"""All the parts of one run, and the path of an image through them."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from shiftkit.data.batch import Batch
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.engine import winograd
from shiftkit.engine.cut import Cut
from shiftkit.engine.growth import shapes_of, widened
from shiftkit.engine.memo import Memo
from shiftkit.engine.normalisers import normalisers, statistics_held, with_running_statistics
from shiftkit.engine.ranks import Ranks
from shiftkit.engine.view import View
from shiftkit.errors import refuse
from shiftkit.parts import Episode, Part, Prompting, Setup
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.wiring import with_parts_read
from shiftkit.runs.tensors import under
from shiftkit.seeds import generator, reseed


def settle_preprocessing(recipe: Recipe) -> Preprocessing:
    """The backbone's own, with what the recipe says under `[data]`."""
    data, spec = recipe.data, recipe.model.backbone
    if spec is not None:
        own = spec.load_class().preprocessing(spec, data.image_size)
    else:
        assert data.image_size is not None
        own = Preprocessing(data.image_size)
    if (data.mean or data.std) and own.channels != 3:
        refuse("data.mean", "this backbone takes grey images. Remove it and data.std.")
    changes = data.model_dump(include={"resize", "crop", "mean", "std"}, exclude_none=True)
    return replace(own, **changes)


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
        restored: Collection[str] = (),
        classifier_only: bool = False,
    ) -> None:
        """Builds the recipe's parts. Those named in `restored` are about to get saved weights."""
        self.recipe, self.member = recipe, member
        self.classes, self.preprocessing, self.device = classes, preprocessing, device
        self.precision = precision
        self.parts: dict[str, Any] = {}
        # A classifier that is being adapted: it grows no more, and trains as it routes images.
        self.finished: set[str] = set()
        self.memo = Memo(recipe)
        # Those that share its passes, while it trains.
        self.ranks = Ranks()
        # Shortcuts, which a stage sets while it trains.
        self.cut: Cut | None = None
        self.dropped_tokens = 0.0
        self._winograd = False
        self.has_routes = any(spec.per_domain() for spec in recipe.model.specs().values())
        self.classifier_parts = with_parts_read(recipe, recipe.model.specs())
        self._built_as: dict[str, dict[str, torch.Size]] = {}
        self._build(self.classifier_parts if classifier_only else recipe.specs(), restored)

    def _build(self, names: Collection[str], restored: Collection[str]) -> None:
        recipe, specs = self.recipe, self.recipe.specs()
        services = (self.parts.__getitem__, self.autocast, self.once)
        setup = Setup(self.classes, self.preprocessing, 0, self.device, False, *services)
        # A part that reads the backbone's output cannot be sized by the neck's.
        first = ["backbone", "router", *recipe.model.prompts, "neck", *recipe.model.specs()]
        # The rest come after the parts that they read, and so may be sized by them.
        rest = sorted(names, key=lambda name: len(with_parts_read(recipe, [name])))
        for name in dict.fromkeys([*first, *rest]):
            if name in names:
                reseed(recipe.seed, self.member, name)
                own = replace(setup, restoring=name in restored)
                part = self.parts[name] = specs[name].load_class()(specs[name], own).to(self.device)
                self._built_as[name] = shapes_of(part.state_dict())
                layers = part.modules() if part.channels_last else ()
                for layer in (each for each in layers if isinstance(each, nn.Conv2d)):
                    layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
            if name in ("backbone", "neck") and name in self.parts:
                setup = replace(setup, width=self.parts[name].width)

        self.prompts = [self.parts[name] for name in recipe.model.image_prompts()]
        self._winograd = "backbone" in self.parts and winograd.suits(self.parts["backbone"])
        self.router = self.parts.get("router")
        self.neck = self.parts.get("neck", nn.Identity())
        self.batch_norms = with_running_statistics(
            self.parts[name] for name in self.classifier_parts
        )
        self.set_training(())

    def add_classes(self, classes: tuple[str, ...]) -> None:
        """Builds the parts again for `classes`, which begin with its own, keeping their state."""
        earlier = {name: part for name, part in self.parts.items() if name != "backbone"}
        built_as, self.classes = dict(self._built_as), classes
        self._build(earlier, restored=[name for name in earlier if not earlier[name].pretrained])
        for name, part in earlier.items():
            fresh = self.parts[name].state_dict()
            self.parts[name].load_state_dict(
                {
                    key: widened(tensor, built_as[name].get(key), fresh.get(key))
                    for key, tensor in part.state_dict().items()
                }
            )
        self.changed(earlier)
        self.memo.forget_values(["backbone"])

    def begin_episode(self, episode: Episode) -> None:
        self.memo.first_live_domain = 0 if self.finished else min(episode.domains, default=0)
        for name, part in self.parts.items():
            if part.defines("begin_episode") and name not in self.finished - {"predictor"}:
                reseed(self.recipe.seed, self.member, episode.number, name, "begin")
                part.begin_episode(episode)
                self.changed([name])

    @property
    def head(self) -> Part[Any]:
        return self.parts["head"]

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """The fastest way to run a large network at the model's precision."""
        low = self.precision == "bf16"
        # An exported graph leaves the way of convolving to whatever runs it.
        gains = self._winograd and not (low or torch.compiler.is_exporting())
        fewer_products = winograd.Winograd() if gains else nullcontext()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=low), fewer_products:
            yield

    def encode(
        self,
        images: Tensor,
        prompts: Sequence[Prompting] = (),
        shared: dict[str, Any] | None = None,
    ) -> Tensor:
        """`shared` carries work from one pass over these images to the next."""
        backbone = self.parts["backbone"]
        # What an earlier pass left may have no gradient.
        if shared is None or images.requires_grad or self._backbone_trains:
            shared = {}

        def encode(images: Tensor, rows: slice) -> Tensor:
            if self.prompts:
                return backbone.prompted(images, [each[rows] for each in prompts], shared)
            return backbone(images)

        return self._backbone_pass(encode, images)

    def _backbone_pass(self, compute: Callable[[Tensor, slice], Tensor], inputs: Tensor) -> Tensor:
        # Only the backbone runs in low precision. Heads, losses and covariances get fp32.
        with self.autocast():
            return self.ranks.divided(
                lambda *given: compute(*given).float(), inputs, self.batch_norms
            )

    def prompting(self, view: View, training: bool) -> list[Prompting]:
        dropping = [Prompting(dropped=self.dropped_tokens)] * bool(training and self.dropped_tokens)
        return [*(each(view) for each in self.prompts), *dropping]

    def encode_hidden(self, hidden: Tensor) -> Tensor:
        cut = self.cut
        assert cut is not None
        return self._backbone_pass(lambda hidden, rows: cut.late(hidden), hidden)

    def cut_after(self, share: float) -> Cut | None:
        shape = (2, self.preprocessing.channels, *self.preprocessing.size)
        images = torch.rand(shape, generator=generator("probe")).to(self.device)
        return Cut.after(share, self.parts["backbone"].eval(), images)

    def once(self, key: Hashable, parts: Collection[str], compute: Callable[[], Tensor]) -> Tensor:
        return self.memo.once((key, self.precision, torch.is_grad_enabled()), parts, compute)

    def centred(self, batch: Batch) -> Batch:
        """The batch without whatever margin its images have beyond the backbone's size."""
        if batch.images is None or batch.images.shape[-2:] != self.preprocessing.stored_size:
            return batch
        return batch.replace(images=batch.images[..., *self.preprocessing.centre])

    def set_training(self, names: Collection[str], normalisers_only: bool = False) -> None:
        """Puts the named parts in training mode, and the rest in evaluation mode."""
        self._backbone_trains = "backbone" in names
        self.memo.forget_values(names)
        for name, part in self.parts.items():
            part.train(name in names and not normalisers_only)
            for layer in normalisers(part) if name in names and normalisers_only else ():
                layer.train()
        for module in self.cut.before if self.cut else ():
            module.training = False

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

    @contextmanager
    def portable(self) -> Iterator[None]:
        """In full precision and by torch's own operations, so that a pass can be exported."""
        suited, self._winograd = self._winograd, False
        try:
            with self.full_precision():
                yield
        finally:
            self._winograd = suited

    def changed(self, names: Collection[str]) -> None:
        """Forgets the outputs that depend on the named parts."""
        self.memo.changed(names)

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
