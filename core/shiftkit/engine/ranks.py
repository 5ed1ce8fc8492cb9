"""Several processes under `torchrun`.

Each runs the whole recipe on the same batches, and only the backbone's passes are divided. So
losses see whole batches, and memories, samplers and labels agree without a word between ranks.
"""

import atexit
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as distributed
from torch import Tensor

from shiftkit.errors import refuse
from shiftkit.launch import place_in_launch
from shiftkit.seeds import derive, random_state

# BatchNorm cannot train on fewer.
LEAST_ROWS = 2


@dataclass(frozen=True)
class Ranks:
    number: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: torch.device) -> tuple[Self, torch.device]:
        """Waits for the others, if there are any. Returns this one's own device too."""
        ranks = cls(*place_in_launch())
        if ranks.count == 1:
            return ranks, device
        if device.type == "cuda":
            if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
                refuse("--nproc-per-node", "each rank needs a GPU of its own. Lower it.")
            torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        if not distributed.is_initialized():
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            )
            atexit.register(distributed.destroy_process_group)
        ranks.wait()
        return ranks, device

    def wait(self) -> None:
        self.greatest(0)

    def greatest(self, value: int) -> int:
        if self.count > 1:
            distributed.all_reduce(held := torch.tensor(value), distributed.ReduceOp.MAX)
            return int(held)
        return value

    def average(self, tensors: Iterable[Tensor]) -> None:
        """In place, in one exchange."""
        if self.count > 1 and (tensors := [each.data for each in tensors]):
            flat = torch.cat([each.flatten() for each in tensors])
            distributed.all_reduce(flat)
            pieces = flat.div_(self.count).split([each.numel() for each in tensors])
            for tensor, piece in zip(tensors, pieces, strict=True):
                tensor.copy_(piece.view(tensor.shape))

    def divided(
        self, compute: Callable[[Tensor, slice], Tensor], inputs: Tensor, norms: Sequence[Any]
    ) -> Tensor:
        """`compute(inputs[rows], rows)` on each rank's rows, put together.

        The mean of the ranks' gradients is then that of one pass over all rows. Of the BatchNorm
        layers `norms`, those that train see their own rank's rows, and keep the ranks' mean.
        """
        if self.count == 1 or (total := len(inputs)) < LEAST_ROWS * self.count:
            return compute(inputs, slice(None))
        rows = slice(total * self.number // self.count, total * (self.number + 1) // self.count)
        # Dropout must differ between ranks, and whatever is drawn after it must not.
        seed = derive(_generator_state(inputs.device), self.number)
        with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
            torch.manual_seed(seed)
            start = _generator_state(inputs.device)
            own = compute(_Divide.apply(inputs, rows, self.count), rows)
            drew = _generator_state(inputs.device) != start
        if drew:
            torch.rand((), device=inputs.device)
        moved = [layer for layer in norms if layer.training and layer.track_running_stats]
        self.average(each for layer in moved for each in (layer.running_mean, layer.running_var))
        return _Unite.apply(own, rows, total, self.count)


def _generator_state(device: torch.device) -> bytes:
    return random_state(device)[device.type].numpy().tobytes()


def _united(own: Tensor, rows: slice, total: int) -> Tensor:
    whole = own.new_zeros(total, *own.shape[1:])
    whole[rows] = own
    distributed.all_reduce(whole)
    return whole


class _Divide(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, whole: Tensor, rows: slice, count: int) -> Tensor:
        context.rows, context.total, context.count = rows, len(whole), count
        return whole[rows].clone()

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        return _united(slope, context.rows, context.total) / context.count, None, None


class _Unite(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: Tensor, rows: slice, total: int, count: int) -> Tensor:
        context.rows, context.count = rows, count
        return _united(own, rows, total)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None, None]:
        return slope[context.rows] * context.count, None, None, None
