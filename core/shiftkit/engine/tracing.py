"""Watching one step, to learn whether the next would run the same kernels on the same memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# These wait for the device, and carry neither tag.
WAITING = ("linalg", "cholesky", "mode", "repeat_interleave")


class Trace(TorchDispatchMode):
    """The operations of what runs inside it, with their plain arguments and outside tensors."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.calls: list[tuple[object, ...]] = []
        # The first operation that made the host wait for the device, if any did.
        self.waits: str | None = None
        # Held so that no other tensor can take their addresses.
        self._outside: dict[int, Tensor] = {}
        self._made: set[int] = set()

    def __torch_dispatch__(
        self,
        operation: Any,
        types: object,
        arguments: Sequence[object] = (),
        options: Mapping[str, object] | None = None,
    ) -> object:
        given = tree_leaves((arguments, options))
        if operation.namespace != "profiler":
            self.calls.append((operation, *map(self._described, given)))
        call: Callable[..., object] = operation
        result = call(*arguments, **(options or {}))
        made = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        self._made |= set(map(_address, made)) - self._outside.keys()
        tensors = [*made, *(each for each in given if isinstance(each, Tensor))]
        if self.waits is None and self._waits(operation, arguments, tensors):
            self.waits = operation.__name__
        return result

    def _described(self, value: object) -> object:
        if not isinstance(value, Tensor):
            return value
        if _address(value) in self._made or not value.numel():
            return value.shape, value.dtype
        self._outside.setdefault(_address(value), value.detach())
        return value.shape, value.dtype, value.data_ptr()

    def _waits(self, operation: Any, arguments: Sequence[Any], tensors: list[Tensor]) -> bool:
        name = operation.overloadpacket.__name__.strip("_")
        if name in ("index", "index_put", "index_put_impl"):  # by numbers it is static
            if any(each is not None and each.dtype == torch.bool for each in arguments[1]):
                return True
        elif READS_VALUES.intersection(operation.tags) or (
            name.startswith(WAITING) and name != "linalg_vector_norm"
        ):
            return True
        elsewhere = [each for each in tensors if each.device.type != self.device.type]
        # Some kernels return a scalar of their own on the host, which nothing waits for.
        moves = name in ("to_copy", "copy") or torch.Tag.nondeterministic_seeded in operation.tags
        return any(each.ndim or (moves and "attention" not in name) for each in elsewhere)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
