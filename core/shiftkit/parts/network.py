"""A backbone made from another library's whole classifier, by cutting off its last layer."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from shiftkit.data.batch import as_float
from shiftkit.data.extras import read_centres
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.errors import ShiftkitError, refuse
from shiftkit.parts.backbone import Backbone
from shiftkit.parts.base import Resizable, Setup
from shiftkit.recipe.network import NetworkSpec

_LENT: ContextVar[nn.Module | None] = ContextVar("lent", default=None)


@dataclass(frozen=True)
class Blueprint:
    """What a library knows of a classifier."""

    spec: NetworkSpec
    # None if it cannot tell, so that the user must.
    preprocessing: Preprocessing | None
    # A published model also has its weights, their number of outputs, and perhaps their names.
    state: Mapping[str, Tensor] | None = None
    outputs: int | None = None
    classes: Sequence[str] | None = None


class Network[S: NetworkSpec](Backbone[S]):
    """A subclass defines `create`, and whichever of the ways to a `Blueprint` its library has."""

    # Whether `create` copies the module that is `lent`.
    borrows = False

    @classmethod
    def create(cls, spec: S, outputs: int, preprocessing: Preprocessing) -> nn.Module:
        """The whole classifier, with any weights. It must download nothing."""
        raise NotImplementedError

    @classmethod
    def architectures(cls) -> Sequence[str]:
        """The names that `--arch` can give, less any ".TAG"."""
        raise NotImplementedError

    @classmethod
    def named(cls, name: str, options: Mapping[str, Any]) -> Blueprint:
        """One of its `architectures`, with the keyword arguments that the user built it with."""
        raise NotImplementedError

    @classmethod
    def published(cls, place: str, config: Mapping[str, Any]) -> Blueprint:
        """The model in a folder or hub repository whose `config` its spec `recognises`."""
        raise NotImplementedError

    @classmethod
    def preprocessing_of(cls, module: nn.Module) -> Preprocessing | None:
        """What one of its library's modules says of its input, if anything."""
        return None

    @staticmethod
    def lent() -> nn.Module:
        """A copy of the module that the caller gave in Python."""
        if (module := _LENT.get()) is None:
            raise ShiftkitError(
                "this run was made from a Python module, whose code it does not hold. Open it in "
                "Python, with shiftkit.load(run, module=YourClass())."
            )
        try:
            return copy.deepcopy(module).to("cpu", torch.float32).requires_grad_()
        except (RuntimeError, TypeError) as error:
            raise ShiftkitError(
                f"the module cannot be copied ({str(error)[:200]}). Give the network inside it, "
                "or a new instance with its weights loaded."
            ) from error

    def __init__(self, spec: S, setup: Setup) -> None:
        super().__init__(spec, setup)
        assert spec.cut is not None
        self.cut = spec.cut
        self.network = self.create(spec, self.cut.outputs, setup.preprocessing)
        self.width = self.cut.outputs
        if self.cut.layer:
            try:
                last: Any = self.network.get_submodule(self.cut.layer)
            except AttributeError:
                refuse("module", f"it has no layer '{self.cut.layer}'. Give the run's own class.")
            self.width = last.weight.shape[1]
            self.network.set_submodule(self.cut.layer, _Stop(last))
        self.others = nn.ModuleList(_Kept() for _ in self.cut.other_keys)

    @classmethod
    def preprocessing(cls, spec: S, size: tuple[int, int] | None) -> Preprocessing:
        if spec.cut is None:
            refuse(
                "model.backbone",
                f"'{spec.use}' holds a classifier that was trained elsewhere, and has no weights "
                "of its own. Give that classifier to `shiftkit adapt`.",
            )
        return Preprocessing(size or (224, 224))

    def encode(self, images: Tensor) -> Tensor:
        # Stopping there leaves out whatever follows the layer, such as a softmax.
        try:
            scores = scores_in(self.network(images))
        except _Reached as reached:
            return reached.args[0].flatten(1)
        return scores.clamp_min(1e-30).log() if self.cut.gives_probabilities else scores

    def load_state_dict(self, state_dict: Mapping[str, Any], *rest: Any, **options: Any) -> Any:
        try:
            return super().load_state_dict(with_versions(state_dict, self), *rest, **options)
        except RuntimeError as error:
            if self.borrows:
                reason = str(error).splitlines()[1].strip()[:200]
                refuse("module", f"the run's weights do not fit it ({reason}). Give its own class.")
            raise

    def whole(self) -> nn.Module:
        """A copy of the classifier with its last layer back, whose weights are not the head's."""
        network = copy.deepcopy(self.network)
        if self.cut.layer:
            stop: Any = network.get_submodule(self.cut.layer)
            network.set_submodule(self.cut.layer, stop.replaced[0])
        return network

    def as_classifier(self, weight: Tensor, bias: Tensor) -> nn.Module:
        network = self.whole()
        if self.cut.layer:
            if self.cut.outputs == 1:
                weight, bias = weight.diff(dim=0), bias.diff()
            set_linear(linear_layers(network)[self.cut.layer], weight, bias)
        else:  # all that can be passed on is a temperature, to the layers that give logits
            for layer in linear_layers(network).values():
                if len(layer.weight) == self.cut.outputs:
                    for parameter in layer.parameters():
                        parameter.data *= weight.diagonal().mean()
        return network

    def probabilities_in(self, output: Any) -> Tensor:
        scores = scores_in(output)
        if self.cut.outputs > 1:
            return scores if self.cut.gives_probabilities else scores.softmax(1)
        second = scores if self.cut.gives_probabilities else scores.sigmoid()
        return torch.cat([1 - second, second], 1)

    def as_saved(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        others = zip(self.cut.other_keys, self.others, strict=True)
        own = {self.cut.prefix + key: tensor for key, tensor in state.items()}
        return own | {key: kept.get_buffer("value") for key, kept in others}


class _Reached(Exception):
    """Carries the last layer's input out of the classifier."""


class _Stop(nn.Module):
    def __init__(self, replaced: nn.Module) -> None:
        super().__init__()
        self.replaced = (replaced,)  # in a tuple, it is no part of the state

    def forward(self, features: Tensor) -> Tensor:
        raise _Reached(features)


class _Kept(Resizable):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("value", torch.zeros(0))


@contextmanager
def lending(module: nn.Module | None) -> Iterator[None]:
    """Inside, `Network.lent` copies `module`. A recipe cannot name it, as it names no code."""
    token = _LENT.set(module)
    try:
        yield
    finally:
        _LENT.reset(token)


def scores_in(output: Any) -> Tensor:
    """A classifier's scores [B, outputs], which it may return among other things."""
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else next(iter(output.values()))
    scores = output[0] if isinstance(output, tuple | list) else output
    return scores[:, None] if scores.ndim == 1 else scores.flatten(1)


def linear_layers(network: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    """By name. A 1×1 convolution counts, as it is linear over pooled features."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear)
        or (isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1)
    }


@torch.no_grad()
def set_linear(layer: nn.Linear | nn.Conv2d, weight: Tensor, bias: Tensor) -> None:
    layer.weight.copy_(weight.reshape(layer.weight.shape))
    if layer.bias is not None:
        layer.bias.copy_(bias)


def with_versions(state: Mapping[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    """`state` with the layers' version numbers, without which some of them refuse to load."""
    versioned = module.state_dict()
    versioned.clear()
    versioned.update(state)
    return versioned


def as_input(images: Sequence[Image.Image], preprocessing: Preprocessing) -> Tensor:
    """Resized and cropped as in prediction: [B, C, H, W] in [0, 1], not normalised."""
    return as_float(read_centres(images, preprocessing))


def probe_images(count: int, preprocessing: Preprocessing) -> Tensor:
    """Made-up images [count, C, H, W] in [0, 1], for comparing two forms of one model."""
    generator = torch.Generator().manual_seed(0)
    blobs = (
        torch.rand(1, preprocessing.channels, side, side, generator=generator)
        for side in (2 ** (1 + number % 5) for number in range(count))
    )
    return torch.cat(
        [nn.functional.interpolate(each, preprocessing.size, mode="bilinear") for each in blobs]
    )
