"""What can be known of a part without torch: its options, and what it needs and gives."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from shiftkit.errors import ShiftkitError
from shiftkit.recipe.schedule import AnySchedule, Schedule
from shiftkit.recipe.table import Table


class Spec(Table):
    """A part's table in a recipe. Its fields are the options, and `use` defaults to its name."""

    use: str

    kind: ClassVar[str]
    # "module:Class", imported only when the part is built.
    implementation: ClassVar[str]
    # What to `pip install` when that import fails, for a part that belongs to an extra.
    install: ClassVar[str | None] = None
    # Whether the part is of no use until a stage fits it.
    fitted: ClassVar[bool] = False
    # Whether it has weights to train, so that a swap gives it a learning rate.
    learns: ClassVar[bool] = False
    # Whether it trains by a batch's statistics, which one row does not have.
    normalises_batches: ClassVar[bool] = False
    # How many classes each source must have for it to learn anything.
    least_classes: ClassVar[int] = 1

    def needs(self) -> set[str]:
        """What it needs of its streams ("images", "labels"), or in `[model]` of the backbone."""
        return set()

    def fit_needs(self) -> set[str]:
        """What it needs of the rows that it is fitted on."""
        return self.needs()

    def gives(self) -> set[str]:
        """What its stream holds ("images" or "features", "labels"), or a backbone supports."""
        return set()

    def reads(self) -> Mapping[str, type[Spec]]:
        """The other parts that it calls, by their names in the recipe, and what each must be."""
        return {}

    def objection_to(self, other: Spec) -> str | None:
        """Why it cannot work with a part that it `reads`, although that is of the right class."""
        return None

    def brings(self) -> Mapping[str, Mapping[str, object]]:
        """Tables for the parts that it reads, which a swap adds to `[parts]` if they are absent."""
        return {}

    def trained_by(self, name: str) -> Mapping[str, object] | None:
        """The table, less `on`, of a loss that it needs as the part `name`. A swap adds it."""
        return None

    def per_domain(self) -> bool:
        """Whether it has weights for each domain, which change only in that domain's episode."""
        return False

    def caveat(self) -> str | None:
        """What must be said beside the scores, if its options make them flatter the model."""
        return None

    @classmethod
    def registered_name(cls) -> str:
        return cls.model_fields["use"].default

    @classmethod
    def summary(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]

    def load_class(self) -> Any:
        try:
            return pkgutil.resolve_name(self.implementation)
        except ModuleNotFoundError as error:
            remedy = f'pip install "{self.install or error.name}"'
            raise ShiftkitError(f"part '{self.use}' needs {error.name}: {remedy}") from error


class BackboneSpec(Spec):
    kind = "backbone"
    # Whether `--backbone NAME` means this part, with the option `name`, when no part is NAME.
    takes_any_name: ClassVar[bool] = False


class NeckSpec(Spec):
    kind = "neck"


class HeadSpec(Spec):
    kind = "head"


class PromptSpec(Spec):
    kind = "prompt"
    learns = True


class TextPromptSpec(PromptSpec):
    def needs(self) -> set[str]:
        return {"text"}


class RouterSpec(Spec):
    kind = "router"

    def routed_together(self) -> int:
        """How many rows in a row must reach it in one call. More than 1 needs a `caveat`."""
        return 1


class PredictorSpec(Spec):
    kind = "predictor"

    def reject_label(self) -> str | None:
        """The name of its last column, if it adds one for images of no known class."""
        return None


class MemorySpec(Spec):
    kind = "memory"

    def gives(self) -> set[str]:
        return {"images", "labels"}


class PseudoLabelerSpec(Spec):
    kind = "pseudo_labeler"


class SamplerSpec(Spec):
    kind = "sampler"
    # Whether a stream can `draw` from it, and whether one can go `through` it.
    draws: ClassVar[bool] = True
    moves: ClassVar[bool] = False

    def gives(self) -> set[str]:
        return {"features", "labels"}


class TransformSpec(Spec):
    kind = "transform"

    def needs(self) -> set[str]:
        return {"images"}


class GuardSpec(Spec):
    kind = "guard"


class DatasetSpec(Spec):
    kind = "dataset"

    def title(self) -> str:
        """What scores and messages call the domain."""
        return self.use


class ObjectiveSpec(Spec):
    """An entry of a stage's `losses`."""

    weight: float = Field(1.0, description="Multiplies the loss")
    schedule: AnySchedule = Field(
        default_factory=Schedule, description="Multiplies the weight as the stage goes on"
    )
    update: int = Field(1, ge=1, description="Which of a step's ordered updates it belongs to")

    def streams(self) -> list[str]:
        raise NotImplementedError


class LossSpec(ObjectiveSpec):
    kind = "loss"

    on: str = Field(description="The stream that it reads")

    def streams(self) -> list[str]:
        return [self.on]


class AlignmentSpec(ObjectiveSpec):
    kind = "alignment"
    # Whether it compares row with row, so that both streams must hold the same ones.
    paired: ClassVar[bool] = False

    between: tuple[str, str] = Field(description="The two streams that it compares")

    def streams(self) -> list[str]:
        return list(self.between)
