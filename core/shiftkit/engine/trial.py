"""A stage on trial: its guard may skip it, or roll it back."""

from collections.abc import Callable

import torch
from torch import Tensor

from shiftkit.engine.fits import Fits
from shiftkit.engine.rows import Rows
from shiftkit.parts import Verdict
from shiftkit.progress import Progress
from shiftkit.recipe import wiring
from shiftkit.seeds import reseed


class Trial:
    def __init__(self, fits: Fits, stage: str) -> None:
        self.fits, self.stage, self.model = fits, stage, fits.model
        self.guard = fits.stage.guard
        self.parts = sorted(wiring.reached(fits.recipe, [stage])[1] - {self.guard})
        # What a rollback returns to.
        self.state: dict[str, Tensor] = {}

    def begin(self, progress: Progress) -> bool:
        """Whether the stage is to run."""
        if self.guard is None:
            return True
        verdict = self._ask(self.model.parts[self.guard].before)
        if verdict and not verdict.passed:
            self._announce("skipped", verdict, progress)
            return False
        self.state = self.model.state(self.parts)
        return True

    def end(self, progress: Progress) -> None:
        if self.guard is None:
            return
        verdict = self._ask(self.model.parts[self.guard].after)
        if not verdict.passed:
            self.model.load(self.state, self.parts)
        self._announce("kept" if verdict.passed else "rolled back", verdict, progress)

    @torch.no_grad()
    def _ask[Answer](self, question: Callable[[Rows], Answer]) -> Answer:
        self.model.set_training(())
        reseed(*self.fits.place, question.__name__)
        return question(Rows(self.model, self.fits.pools.sets[self.fits.episode.kind]))

    def _announce(self, outcome: str, verdict: Verdict, progress: Progress) -> None:
        evidence = {"reason": verdict.reason, "statistics": dict(verdict.statistics)}
        self.fits.log("decision", outcome=outcome, **evidence)
        progress.say(f"{self.stage}: {outcome}. {verdict.reason}")
