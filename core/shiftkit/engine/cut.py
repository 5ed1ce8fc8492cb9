"""Any backbone cut in two after one of its blocks, so that each half can run without the other."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch
from torch import Tensor, nn


class _Reached(Exception):
    """Stops a forward pass at the cut."""


def blocks_of(network: nn.Module) -> list[nn.Module]:
    """The members, with weights, of its outermost sequences. A lone one is only a wrapper."""
    blocks = list(_members(network))
    return blocks_of(blocks[0]) if len(blocks) == 1 else blocks


def _members(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if not isinstance(module, nn.Sequential | nn.ModuleList):
            yield from _members(child)
        elif list(child.parameters()):
            yield child


class Cut:
    """It calls the backbone's own `forward`, so it needs to know nothing of the architecture."""

    def __init__(self, backbone: nn.Module, blocks: list[nn.Module], probe: Tensor) -> None:
        """`blocks` lie before the cut, in the order that they run. `probe` is one image."""
        self.backbone, self.blocks, self.probe = backbone, blocks, probe
        # Every module that has done its work by then, with its output for the probe.
        self.before = _outputs(backbone, partial(self.early, probe))

    @classmethod
    @torch.no_grad()
    def after(cls, share: float, backbone: nn.Module, images: Tensor) -> Cut | None:
        """After that share of its blocks. None unless the halves give what the whole does."""
        blocks, probe = set(blocks_of(backbone)), images[:1]
        order = [each for each in _outputs(backbone, lambda: backbone(probe)) if each in blocks]
        if len(order) < 2:
            return None
        cut = cls(backbone, order[: min(max(round(share * len(order)), 1), len(order) - 1)], probe)
        # What fails here has a path around the cut, or blocks that pass on more than a tensor.
        with suppress(RuntimeError, TypeError, ValueError, AttributeError, AssertionError):
            hidden = cut.early(images)
            if len(hidden) == len(images) and torch.allclose(cut.late(hidden), backbone(images)):
                return cut
        return None

    def parameters(self) -> set[nn.Parameter]:
        return {each for module in self.before for each in module.parameters(recurse=False)}

    def early(self, images: Tensor) -> Tensor:
        """Images [B, C, H, W] to what the last block before the cut gives, [B, ...]."""

        def stop(block: nn.Module, inputs: object, output: Tensor) -> None:
            raise _Reached(output)

        with self.blocks[-1].register_forward_hook(stop):
            try:
                self.backbone(images)
            except _Reached as reached:
                return reached.args[0]
        raise AssertionError("the block did not run")

    def late(self, hidden: Tensor) -> Tensor:
        """From there to the backbone's output [B, D]. The early blocks answer from memory."""
        with ExitStack() as skipped:
            for block in self.blocks[:-1]:
                skipped.enter_context(_answering(block, self.before[block]))
            skipped.enter_context(_answering(self.blocks[-1], hidden))
            return self.backbone(self.probe)


def _outputs(network: nn.Module, call: Callable[[], object]) -> dict[nn.Module, object]:
    """What each of the network's modules returns during `call`, in the order that they finish."""
    outputs: dict[nn.Module, object] = {}

    def note(module: nn.Module, inputs: object, output: object) -> None:
        outputs[module] = output

    with ExitStack() as hooks:
        for each in network.modules():
            hooks.enter_context(each.register_forward_hook(note))
        call()
    return outputs


@contextmanager
def _answering(block: nn.Module, output: object) -> Iterator[None]:
    vars(block)["forward"] = lambda *_, **__: output
    try:
        yield
    finally:
        del vars(block)["forward"]
