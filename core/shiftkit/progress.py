"""Progress on standard error: a bar in a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from shiftkit.launch import leads

SECONDS_BETWEEN_LINES = 10

Advance = Callable[[int], None]


class Progress:
    def __init__(self, shown: bool = True) -> None:
        self.shown = shown and leads()

    def say(self, text: str) -> None:
        if self.shown:
            print(text, file=sys.stderr, flush=True)

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Advance]:
        """Yields a function to call with each amount of work done."""
        console = Console(stderr=True)
        show = self._bar if self.shown and console.is_interactive else self._lines
        yield from show(title, total)

    def _bar(self, title: str, total: int) -> Iterator[Advance]:
        with bars.Progress(
            bars.TextColumn("{task.description:<16}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left"),
            console=Console(stderr=True),
            refresh_per_second=4,
        ) as bar:
            task = bar.add_task(title, total=total)
            yield lambda amount: bar.advance(task, amount)

    def _lines(self, title: str, total: int) -> Iterator[Advance]:
        started = last_line = time.monotonic()
        done = 0

        def advance(amount: int) -> None:
            nonlocal done, last_line
            done += amount
            now = time.monotonic()
            if done >= total:
                self.say(f"{title}: {done}/{total} in {now - started:.1f} s")
            elif now - last_line > SECONDS_BETWEEN_LINES:
                left = timedelta(seconds=round((now - started) * (total - done) / done))
                self.say(f"{title}: {done}/{total}, {left} left")
                last_line = now

        yield advance
