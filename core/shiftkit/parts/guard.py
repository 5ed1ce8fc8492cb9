from dataclasses import dataclass, field

from shiftkit.engine.rows import Rows
from shiftkit.parts.base import Part, Statistics
from shiftkit.recipe.spec import Spec


@dataclass(frozen=True)
class Verdict:
    passed: bool
    # A sentence for the user, with the evidence.
    reason: str
    statistics: Statistics = field(default_factory=dict)


class Guard[S: Spec](Part[S]):
    """Skips a stage, or undoes it. It gets the episode's own set, without gradients."""

    def before(self, rows: Rows) -> Verdict | None:
        """One that has not passed skips the stage. Keep what `after` needs in buffers."""
        return None

    def after(self, rows: Rows) -> Verdict:
        """One that has not passed puts every other part back as the stage found it."""
        raise NotImplementedError
