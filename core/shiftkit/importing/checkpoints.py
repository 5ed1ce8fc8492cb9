"""Reading a file of weights without running anything in it, and finding a network's among them."""

import pickle
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from shiftkit.errors import ShiftkitError, refuse, some_of

# What a training wrapper keeps beside its network, and that cannot bear on a prediction.
OF_TRAINING = re.compile(r"(^|[._])(loss|criterion|metrics?|class_weights?|pos_weight)([._]|$)")
# How the older format begins: with its magic number, pickled.
BARE_PICKLE = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)


@dataclass(frozen=True)
class Weights:
    """Tensors that share a place in a checkpoint."""

    # The keys that lead to their dictionary, and then what each of their own keys starts with.
    nesting: str
    prefix: str
    state: Mapping[str, Tensor]
    # The rest of that dictionary.
    others: Mapping[str, Tensor]
    # The names of the modules that they were saved from, which `torch.save` keeps.
    modules: frozenset[str]

    @property
    def place(self) -> str:
        return (self.nesting + self.prefix).rstrip(".")


class _Inert:
    """Stands for any class or function that a checkpoint names, such as its hyperparameters'."""

    def __init__(self, *_: object) -> None: ...
    def __setstate__(self, _: object) -> None: ...


def read_checkpoint(path: Path) -> object:
    with path.open("rb") as file:
        opening = file.read(40)
    if opening.startswith(b"version https://git-lfs"):
        raise ShiftkitError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    reason = "it is cut short, or is not a checkpoint"
    try:
        if zipfile.is_zipfile(path) and opening.startswith(b"PK"):
            named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            stand_ins: list[Any] = [(type("Inert", (_Inert,), {}), name) for name in named]
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(path, map_location="cpu", weights_only=True)
        if not opening.startswith(BARE_PICKLE):
            return load_file(path)
        reason = "it is in the format before torch 1.6, which torch cannot read safely"
    except pickle.UnpicklingError:
        reason = "it holds objects that only running their code could read"
    except (SafetensorError, RuntimeError, ValueError) as error:
        reason = "it is TorchScript" if "torchscript" in str(error).lower() else reason
    raise ShiftkitError(
        f"{path} cannot be read: {reason}. Save the weights with "
        "torch.save(model.state_dict(), FILE), or as safetensors."
    )


def dictionaries(content: object, nesting: str = "") -> Iterator[tuple[str, Any]]:
    """Each dictionary that holds tensors, with the dotted keys that lead to it."""
    if isinstance(content, dict) and nesting.count(".") < 8:  # it may contain itself
        if any(isinstance(k, str) and isinstance(v, Tensor) for k, v in content.items()):
            yield nesting, content
        for key, value in content.items():
            yield from dictionaries(value, f"{nesting}{key}.")


def find_weights(content: object, wanted: Collection[str], key: str | None) -> Weights:
    """The tensors that have the most of the `wanted` names. `key` says where to look."""
    found = list(_places(content, wanted))
    if key is not None:
        places = sorted({each.place for each in found})
        chosen = f".{key.strip('.')}"
        found = [each for each in found if f".{each.place}" == chosen] or [
            each for each in found if f"{chosen}." in f".{each.place}."
        ]
        if not found:
            refuse("--key", f"there are no weights under '{key}'. Try: {some_of(places)}.")
    counts = [len(each.state.keys() & wanted) for each in found]
    best = [each for each, count in zip(found, counts, strict=True) if count == max(counts)]
    if len(best) > 1 and max(counts) > len(wanted) / 2:
        choices = " or ".join(f"--key '{each.place}'" for each in best)
        raise ShiftkitError(f"the checkpoint holds the network more than once. Add {choices}.")
    return best[0]


def _places(content: object, wanted: Collection[str]) -> Iterator[Weights]:
    for nesting, dictionary in dictionaries(content):
        tensors = {str(k): v for k, v in dictionary.items() if isinstance(v, Tensor)}
        prefixes = {""} | {
            name[: dot.end()]
            for name in tensors
            for dot in re.finditer(r"\.", name)
            if name[dot.end() :] in wanted
        }
        for prefix in sorted(prefixes):
            others = {
                name: tensor
                for name, tensor in tensors.items()
                if not name.startswith(prefix)
                or (name.removeprefix(prefix) not in wanted and OF_TRAINING.search(name))
            }
            state = {k.removeprefix(prefix): v for k, v in tensors.items() if k not in others}
            modules = (name.removeprefix(prefix) for name in getattr(dictionary, "_metadata", ()))
            yield Weights(nesting, prefix, state, others, frozenset(modules))


def misfit(state: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str | None:
    """Why `state` cannot be loaded strictly where `wanted` is, if it cannot."""
    # Checkpoints from before BatchNorm counted its batches load all the same.
    missing = [key for key in wanted if key not in state and "num_batches_tracked" not in key]
    extra = [key for key in state if key not in wanted]
    shapes = [
        f"{key} is {list(state[key].shape)}, not {list(tensor.shape)}"
        for key, tensor in wanted.items()
        if key in state and state[key].shape != tensor.shape
    ]
    faults = {"it lacks ": missing, "it also has ": extra, "": shapes}
    return "; ".join(lead + some_of(keys, 3) for lead, keys in faults.items() if keys) or None
