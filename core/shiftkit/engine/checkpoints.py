"""When a run saves its state: now and then, and before it obeys Ctrl-C or SIGTERM."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shiftkit.engine.ranks import Ranks
from shiftkit.progress import Progress
from shiftkit.runs.tensors import Snapshot

LEAST_SECONDS_BETWEEN = 60.0
MOST_SHARE_OF_TIME = 0.02


class Checkpoints:
    def __init__(self, path: Path, resume: bool, ranks: Ranks, progress: Progress) -> None:
        self.path, self.ranks, self.progress = path, ranks, progress
        # Where an interrupted run left off, until this one has come as far.
        self.pending = Snapshot.read(path) if resume and path.exists() else None
        self._due = time.monotonic() + LEAST_SECONDS_BETWEEN
        self._signal: int | None = None
        self._handlers: dict[int, Any] = {}

    def offer(self, gather: Callable[[], Snapshot]) -> None:
        """Called wherever the run could carry on from."""
        stop, started = self.ranks.greatest(self._signal or 0), time.monotonic()
        if self.ranks.number == 0 and (stop or started >= self._due):
            gather().write(self.path)
            wait = max(LEAST_SECONDS_BETWEEN, (time.monotonic() - started) / MOST_SHARE_OF_TIME)
            self._due = time.monotonic() + wait
        if stop:
            self._signal = stop
            self.ranks.wait()
            self.progress.say("Saved. To carry on, repeat the command with --resume.")
            self._obey()

    @contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Inside, the first signal waits for the next offer. A second one does not wait."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._hold)
        try:
            yield
        finally:
            self._obey()

    def _hold(self, number: int, frame: object) -> None:
        self._signal = number
        self._release()

    def _release(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _obey(self) -> None:
        self._release()
        number, self._signal = self._signal, None
        if number is not None:
            signal.raise_signal(number)
