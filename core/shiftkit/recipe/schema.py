"""The tables of a recipe. docs/recipes.md explains each key."""

import os
import re
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveFloat,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from shiftkit.errors import ShiftkitError, did_you_mean
from shiftkit.recipe import spec
from shiftkit.recipe.scenario import SCENARIOS, Episode
from shiftkit.recipe.schedule import AnySchedule, Schedule
from shiftkit.recipe.table import OneOrMore, RecipePath, Table, absolute_path, as_list, fault


def _part(table: object, info: ValidationInfo, kinds: tuple[str, ...]) -> spec.Spec:
    """Validates a table by the spec that its `use` names. The context is the catalog."""
    if not isinstance(table, dict) or not isinstance(table.get("use"), str):
        raise fault('should be a table that names a part, such as { use = "NAME" }.')
    assert info.context is not None
    try:
        found = info.context.part(table["use"])
    except ShiftkitError as error:
        raise fault(str(error), "use") from None
    if found.kind not in kinds:
        raise fault(
            f"'{table['use']}' is of kind {found.kind}, and this place takes "
            f"{' or '.join(kinds)}. `shiftkit parts` lists them.",
            "use",
        )
    return found.model_validate(table | {"use": info.context.lasting_name(table["use"])})


def _slot(*kinds: str) -> BeforeValidator:
    return BeforeValidator(lambda table, info: _part(table, info, kinds))


def _each_names_a_part(tables: object) -> object:
    """A table with options and no `use` is most likely a change to a misspelt neighbour."""
    if isinstance(tables, dict):
        whole = [name for name, each in tables.items() if isinstance(each, dict) and "use" in each]
        for name, table in tables.items():
            if isinstance(table, dict) and name not in whole and whole:
                raise fault(f"a new part needs `use`. {did_you_mean(name, whole)}", name)
    return tables


def _domain(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str | os.PathLike):
        return absolute_path(value)
    if isinstance(value, dict):
        return _part(value, info, ("dataset",))
    raise fault(f"should be a path in quotes, not {value!r}.")


def _name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise fault("a name may hold only letters, digits, '-' and '_'.")
    return name


def _height_and_width(size: object) -> object:
    sides = as_list(size)
    return [*sides, *sides] if len(sides) == 1 else sides


def _fit_table(value: object) -> object:
    return {"when": value} if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
Positive = Annotated[int, Field(ge=1)]
PathOrPart = str | spec.DatasetSpec
Domain = SerializeAsAny[
    Annotated[PathOrPart, PlainValidator(_domain, json_schema_input_type=PathOrPart)]
]
Size = Annotated[
    tuple[Positive, Positive],
    BeforeValidator(_height_and_width, json_schema_input_type=Positive | list[Positive]),
]
type Named[Item] = Annotated[dict[Name, Item], BeforeValidator(_each_names_a_part)]
Moment = Literal["start", "epoch", "end"]


class Splits(Table):
    """A benchmark's published lists. Each starts at a domain's folder, whose name is `{}`."""

    source: str | None = None
    target: str | None = None
    labelled_target: str | None = None
    validation: str | None = None
    test: str | None = None


class Data(Table):
    source: OneOrMore[Domain] = []
    target: OneOrMore[Domain] = []
    test: OneOrMore[Domain] = []
    labelled_target: OneOrMore[RecipePath] = []
    validation: OneOrMore[RecipePath] = []
    source_sample: RecipePath | None = None
    classes: OneOrMore[Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]] = []
    tasks: Positive | None = None
    holdout: float = Field(0.0, ge=0, lt=1)
    shots: Positive | None = None
    chunk_size: int | None = Field(None, ge=2)
    scored_chunks: Positive = 5
    splits: Splits = Field(default_factory=Splits)
    image_size: Size | None = None
    resize: Literal["crop", "squash"] | None = None
    crop: float | None = Field(None, gt=0, le=1)
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    skip_unreadable: bool = False
    captions: str | None = None
    caption_column: str | None = None
    maps: OneOrMore[str] = []

    def has_extras(self) -> bool:
        return self.captions is not None or bool(self.maps)

    def has_target_labels(self) -> bool:
        return bool(self.labelled_target or self.splits.labelled_target or self.shots)

    def has_validation(self) -> bool:
        return bool(self.validation or self.splits.validation or self.holdout)


class ModelParts(Table):
    backbone: Annotated[SerializeAsAny[spec.BackboneSpec], _slot("backbone")] | None = None
    neck: Annotated[SerializeAsAny[spec.NeckSpec], _slot("neck")] | None = None
    head: Annotated[SerializeAsAny[spec.HeadSpec], _slot("head")] | None = None
    router: Annotated[SerializeAsAny[spec.RouterSpec], _slot("router")] | None = None
    predictor: Annotated[SerializeAsAny[spec.PredictorSpec], _slot("predictor")] | None = None
    prompts: Named[Annotated[SerializeAsAny[spec.PromptSpec], _slot("prompt")]] = {}
    per_source: bool = False

    def specs(self) -> dict[str, spec.Spec]:
        """Its parts by name, in the order that an image meets them."""
        return {name: part for name, part in self if isinstance(part, spec.Spec)} | self.prompts

    def image_prompts(self) -> dict[str, spec.PromptSpec]:
        prompts = self.prompts.items()
        return {name: each for name, each in prompts if not isinstance(each, spec.TextPromptSpec)}

    def caveats(self) -> list[str]:
        return [caveat for part in self.specs().values() if (caveat := part.caveat())]

    def reject_label(self) -> str | None:
        return self.predictor.reject_label() if self.predictor else None


class Stream(Table):
    draw: OneOrMore[str] = []
    join: OneOrMore[str] = []
    parent: str | None = Field(None, alias="from")
    through: OneOrMore[str] = []
    labels: str | None = None
    batch_size: Positive | None = None
    balanced: bool = False
    repeat: bool = False
    domains: Literal["all", "in-turn", "others"] = "all"
    hold_statistics: bool = False
    skip_unlabelled: bool = False

    @property
    def inputs(self) -> list[str]:
        """The streams that it is made from; none if it is drawn."""
        return [self.parent] if self.parent else self.join

    @property
    def chooses_rows(self) -> bool:
        return self.balanced or self.repeat or self.domains != "all"

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.draw, self.join, self.parent))) > 1:
            raise fault("give only one of `draw`, `join` and `from`.")
        if self.inputs and (self.batch_size or self.chooses_rows):
            raise fault(
                "`batch_size`, `balanced`, `repeat` and `domains` say how to draw. "
                "Set them on the streams that this one is made from."
            )
        return self


class Optimizer(Table):
    method: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: float = Field(0.9, ge=0, lt=1)
    nesterov: bool = False
    weight_decay: float = Field(0.0, ge=0)
    clip: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _nesterov_has_momentum(self) -> Self:
        if self.nesterov and not (self.method == "sgd" and self.momentum):
            raise fault("it needs sgd with a momentum above 0. Set it to false.", "nesterov")
        return self


class Fit(Table):
    when: Moment
    on: str | None = None


class Stage(Table):
    episodes: Literal["source", "target", "first", "later", "all"] = "all"
    epochs: int | None = Field(None, ge=0)
    steps: int | None = Field(None, ge=0)
    batch_size: Positive = 64
    train: dict[str, Annotated[float, Field(gt=0)]] = {}
    normalisers_only: bool = False
    freeze_statistics: bool = False
    optimizer: Optimizer = Field(default_factory=Optimizer)
    schedule: AnySchedule = Field(default_factory=Schedule)
    unscheduled: OneOrMore[str] = []
    one_pass: OneOrMore[str] = []
    keep_best: int = Field(0, ge=0)
    renormalise: str | None = None
    guard: str | None = None
    freeze_share: float = Field(0.0, ge=0, lt=1)
    cached_copies: Positive = 2
    bank: bool = False
    cache_queries: bool = False
    drop_tokens: float = Field(0.0, ge=0, lt=1)
    fast: dict[str, Any] = {}
    fit: dict[
        str, Annotated[Fit, BeforeValidator(_fit_table, json_schema_input_type=Moment | Fit)]
    ] = {}
    losses: Named[Annotated[SerializeAsAny[spec.ObjectiveSpec], _slot("loss", "alignment")]] = {}

    def takes_shortcuts(self) -> bool:
        return bool(self.freeze_share or self.bank or self.cache_queries or self.drop_tokens)

    def runs_in(self, episode: Episode) -> bool:
        return self.episodes in ("all", episode.kind, "later" if episode.number else "first")


class Recipe(Table):
    description: str = ""
    scenario: str = "supervised"
    earlier: RecipePath | None = Field(None, alias="from")
    site: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    seed: int = 0
    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    cuda_graphs: bool = False
    fast: bool = False
    metric: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    data: Data = Field(default_factory=Data)
    model: ModelParts = Field(default_factory=ModelParts)
    parts: Named[
        Annotated[
            SerializeAsAny[spec.Spec],
            _slot("pseudo_labeler", "memory", "sampler", "transform", "guard"),
        ]
    ] = {}
    streams: dict[Name, Stream] = {}
    stages: dict[Name, Stage] = {}

    @field_validator("scenario")
    @classmethod
    def _known_scenario(cls, name: str) -> str:
        if name not in SCENARIOS:
            raise fault(f"there is no scenario '{name}'. {did_you_mean(name, SCENARIOS)}")
        return name

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
            raise fault(f"'{name}' is not a device. Use auto, cpu, cuda or cuda:N.")
        return name

    def specs(self) -> dict[str, spec.Spec]:
        """Every part by its name in the run. A loss is named "STAGE/LOSS"."""
        losses: dict[str, Any] = {
            f"{stage_name}/{name}": loss
            for stage_name, stage in self.stages.items()
            for name, loss in stage.losses.items()
        }
        return self.model.specs() | self.parts | losses

    def to_tables(self) -> dict[str, Any]:
        """The recipe with every default written out, so that later defaults cannot change it."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_tables())
