"""Replaying a step as one CUDA graph, once two in a row have been seen to do the same."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from shiftkit.engine.tracing import Trace

# A step's scalars, such as its loss terms.
type Report = dict[tuple[str, str], Tensor]

# Watching and capturing cost about as much as this many steps save.
LEAST_STEPS = 20
MOST_CHANGES = 3
# A graph keeps memory of its own, beside that of the steps and passes outside it.
MOST_SHARE_OF_MEMORY = 0.4


class Replay:
    """Calls a step eagerly, or replays it. Either way it computes the same."""

    def __init__(self, device: torch.device, parts: Iterable[nn.Module], wanted: bool) -> None:
        self.device, self.parts, self.wanted = device, list(parts), wanted
        self.replayed = 0
        # Why it gave up, if it has.
        self.refusal: str | None = None
        self._trace: Trace | None = None
        self._layout: Hashable = None
        self._graph: Callable[[], Report] | None = None
        self._repeats = self._watch_next = False
        self._changes = 0

    def __call__(self, step: Callable[[], Report], layout: Hashable) -> Report:
        """`layout` changes with whatever the step was given that is not in a tensor."""
        if not self.wanted or self.refusal:
            return step()
        if self._watch_next or not self._repeats or layout != self._layout:
            self._layout, self._watch_next = layout, False
            return self._watch(step)
        self._graph = self._graph or self._capture(step)
        self.replayed += 1
        self._changes = 0
        return self._graph()

    @contextmanager
    def interlude(self) -> Iterator[None]:
        """Inside, parts may be fitted. New buffers of the old shapes move to the old memory."""
        modules = [module for part in self.parts for module in part.modules()] * bool(self._graph)
        held = [(each, *named) for each in modules for named in each.named_buffers(recurse=False)]
        yield
        for module, name, old in held:
            new = getattr(module, name)
            if _can_hold(old, new) and all(getattr(m, n) is not old for m, n, _ in held):
                setattr(module, name, old.copy_(new))
        self._watch_next = True

    def _watch(self, step: Callable[[], Report]) -> Report:
        with Trace(self.device) as trace:
            report = step()
        self._repeats = self._trace is not None and trace.calls == self._trace.calls
        if not self._repeats:
            self._trace, self._graph = trace, None
            self._changes += 1
        # The first step also sets things up, such as the optimiser's state.
        if self._repeats and trace.waits:
            self.refusal = f"{trace.waits} waits for the device"
        elif self._changes > MOST_CHANGES:
            self.refusal = "its steps differ"
        elif self._repeats and not self._graph and not self._has_room():
            self.refusal = "there is too little memory"
        if self.refusal:
            self._trace = self._graph = None
        return report

    def _has_room(self) -> bool:
        free, _ = torch.cuda.mem_get_info(self.device)
        reserved = torch.cuda.memory_reserved(self.device)
        return reserved < MOST_SHARE_OF_MEMORY * (free + reserved)

    def _capture(self, step: Callable[[], Report]) -> Callable[[], Report]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device), torch.cuda.graph(graph, stream=_stream(self.device)):
            report = step()
            values = torch.stack(list(report.values())) if report else torch.empty(0)

        def replay() -> Report:
            graph.replay()
            return dict(zip(report, values.clone(), strict=True))

        return replay


def _can_hold(old: Tensor, new: Tensor | None) -> bool:
    if new is None or old._base is not None or new._base is old or new is old:
        return False
    return (new.shape, new.stride(), new.dtype) == (old.shape, old.stride(), old.dtype)


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)
