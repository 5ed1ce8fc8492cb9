"""Factors that change over a stage, for learning rates and loss weights."""

import math
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field, SerializeAsAny

from shiftkit.errors import did_you_mean
from shiftkit.recipe.table import Table, fault


class Clock(NamedTuple):
    """Where a stage stands. Steps and epochs count from 1."""

    step: int
    steps: int
    epoch: int
    epochs: int = 1

    @property
    def progress(self) -> float:
        return self.step / self.steps


def evenly_spaced(count: int, last: int) -> set[int]:
    """Up to `count` of the numbers from 1 to `last`, ending with it."""
    count = min(count, last)
    return {math.ceil(last * (n + 1) / count) for n in range(count)}


class Schedule(Table):
    """Always 1."""

    use: str = "constant"

    def factor(self, clock: Clock) -> float:
        return 1.0


class Inverse(Schedule):
    """(1 + gamma·t)^−power, where t is the stage's progress or the number of steps done."""

    use: str = "inverse"
    gamma: float = Field(10.0, ge=0)
    power: float = Field(0.75, ge=0)
    of: Literal["progress", "steps"] = "progress"

    def factor(self, clock: Clock) -> float:
        t = clock.progress if self.of == "progress" else clock.step - 1
        return (1 + self.gamma * t) ** -self.power


class Cosine(Schedule):
    """A cosine wave, which falls from 1 to 0 over the stage, or over `length` steps or epochs."""

    use: str = "cosine"
    of: Literal["steps", "epochs"] = "steps"
    length: int | None = Field(None, ge=1)
    # The factor for one step or epoch that comes before the wave.
    warm_up: float | None = Field(None, ge=0)

    def factor(self, clock: Clock) -> float:
        now, last = clock[:2] if self.of == "steps" else clock[2:]
        if self.warm_up is not None and now == 1:
            return self.warm_up
        done = now - (1 if self.warm_up is None else 2)
        return (1 + math.cos(math.pi * done / (self.length or last))) / 2


class Delay(Schedule):
    """0 during the first epochs, then 1."""

    use: str = "delay"
    epochs: int = Field(1, ge=0)

    def factor(self, clock: Clock) -> float:
        return float(clock.epoch > self.epochs)


class Drop(Schedule):
    """1, and then `to` once the stage's progress has passed `after`."""

    use: str = "drop"
    after: float = Field(0.6, ge=0, le=1)
    to: float = Field(0.1, ge=0)

    def factor(self, clock: Clock) -> float:
        return self.to if clock.progress > self.after else 1.0


SCHEDULES = {
    schedule.model_fields["use"].default: schedule
    for schedule in (Schedule, Inverse, Cosine, Delay, Drop)
}


def _named_schedule(table: object) -> object:
    if not isinstance(table, dict):
        return table
    use = str(table.get("use", "constant"))
    if use not in SCHEDULES:
        raise fault(f"there is no schedule '{use}'. {did_you_mean(use, SCHEDULES)}", "use")
    return SCHEDULES[use].model_validate(table)


AnySchedule = Annotated[SerializeAsAny[Schedule], BeforeValidator(_named_schedule)]
