"""The contract that bundled and outside plugins keep. Call its checks from your own tests."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

import shiftkit
from shiftkit.data.batch import Batch, Labels
from shiftkit.data.pool import Pool
from shiftkit.discovery import reference
from shiftkit.discovery.catalog import installed
from shiftkit.engine.model import Model, settle_preprocessing
from shiftkit.parts import (
    Backbone,
    Episode,
    Head,
    Preprocessing,
    Prompting,
    Rows,
    Setup,
    View,
)
from shiftkit.recipe.schema import ModelParts, Recipe
from shiftkit.recipe.spec import (
    BackboneSpec,
    HeadSpec,
    ObjectiveSpec,
    SamplerSpec,
    Spec,
    TextPromptSpec,
)

CLASSES = ("a", "b", "c")
ROWS = 12
EPISODE = Episode(0, "source", {"source": (0,)}, classes=(0, 1, 2))


def check_plugin(name: str) -> None:
    """Checks that an installed plugin loads, without torch, and that its recipes are valid."""
    plugin = next((each for each in shiftkit.plugins() if each.name == name), None)
    if plugin is None:
        raise AssertionError(f"no plugin '{name}' is installed: pip install --editable .")
    _require(not plugin.error, f"it failed to load: {plugin.error}")
    for part in plugin.parts:
        reference.describe(f"{name}:{part}", installed())
    for recipe, path in plugin.recipes.items():
        _require(shiftkit.check(path).recipe.description, f"recipe '{recipe}' needs a description")
    script = f"import sys; sys.path[:] = {sys.path!r}; import shiftkit; shiftkit.plugins()"
    light = subprocess.run([sys.executable, "-c", f"{script}; sys.exit('torch' in sys.modules)"])
    _require(light.returncode == 0, "an entry-point module must not import torch")


def check_effect(recipe: str, changes: Mapping[str, Any], steps: int = 4) -> None:
    """Runs a recipe for a few steps, with and without `changes` (as for `set`), which must matter.

    Change an option of your part, and this shows that the part is not silently idle.
    """
    stages = shiftkit.check(recipe).recipe.stages
    short = {f"stages.{name}.steps": steps for name, stage in stages.items() if stage.losses}

    def outcome(changes: Mapping[str, Any]) -> object:
        with TemporaryDirectory() as folder:
            run = shiftkit.run(recipe, out=folder, set={**short, **changes}, progress=False)
        return run.metrics["after"]

    _require(outcome({}) != outcome(changes), f"{dict(changes)} must change the scores")


def check_part(spec: Spec, **others: Spec) -> None:
    """Builds the part beside a tiny model, and raises AssertionError if it breaks the contract.

    `others` are the parts that its spec `reads`, by name, and those that they read in turn.
    """
    _require(type(spec).summary(), "its spec needs a docstring")
    for name, field in type(spec).model_fields.items():
        _require(name == "use" or field.description, f"its option '{name}' needs a description")
    if spec.kind == "dataset":
        first, second = (list(spec.load_class()(spec).labelled_images()) for _ in range(2))
        _require(first and first == second, "it must give the same images every time")
        return

    with torch.random.fork_rng([]):
        model, part = _build(spec, others, seed=0)
        pool = _random_rows(model.preprocessing)
        model.begin_episode(EPISODE)
        for name, each in model.parts.items():
            if each.defines("fit"):
                with torch.no_grad():
                    each.fit(Rows(model, pool))
            model.changed([name])
        output = _use(spec, part, model, pool.rows)
        _require(all(each.isfinite().all() for each in output), "its output must be finite")

        restored, twin = _build(spec, others, seed=1)
        restored.begin_episode(EPISODE)
        restored.load(model.state())
        again = _use(spec, twin, restored, pool.rows)
        _require(_close(output, again), "all of its state must be in its state_dict")

        if spec.kind in ("backbone", "neck", "head", "router", "predictor"):
            alone = _use(spec, part, model, pool.rows[:1])
            _require(_close([output[0][:1]], alone), "it must treat each image independently")


def _use(spec: Spec, part: Any, model: Model, batch: Batch) -> list[Tensor]:
    """Calls the part as the engine would, checks the shapes, and returns its output."""
    torch.manual_seed(0)
    view = View(model, model.centred(batch))
    if isinstance(spec, ObjectiveSpec):
        value = part(*(view for _ in spec.streams()))
        terms = [value] if isinstance(value, Tensor) else list(value.values())
        _require(all(each.ndim == 0 for each in terms), "its terms must be scalars")
        _require(any(each.requires_grad for each in terms), "it must have a gradient")
        return terms
    if spec.kind in ("transform", "memory", "sampler"):
        draws = isinstance(spec, SamplerSpec) and spec.draws
        made = part.contents() if spec.kind == "memory" else part.draw(4) if draws else part(view)
        if made is None:  # it fills as a run goes
            return []
        values = made.features if made.images is None else made.images
        _require(values is not None and len(values) == len(made), "each row needs a value")
        return [values.float()]
    if spec.kind == "guard":
        rows = Rows(model, Pool(batch))
        with torch.no_grad():
            verdict = part.before(rows)
            verdict = verdict if verdict and not verdict.passed else part.after(rows)
        _require(verdict.reason, "its verdict must give a reason")
        return [torch.tensor([float(verdict.passed), *verdict.statistics.values()])]
    if spec.kind == "pseudo_labeler":
        labels = part(view)
        _require(len(labels.target) == len(labels.weight) == len(view), "it must label every row")
        _require((labels.weight >= 0).all(), "its weights must not be negative")
        return [labels.soft(len(CLASSES)), labels.weight]
    if isinstance(spec, TextPromptSpec):
        texts, context = part(0)
        _require(len(texts) == len(CLASSES), "it must give words for each class")
        return [context]
    if spec.kind == "prompt":
        return _rows_of(part(view))
    if spec.kind == "router":
        return [part(view.query).float()]
    if spec.kind == "predictor":
        probabilities = part(view)
        _require(_close([probabilities.sum(1)], [torch.ones(len(view))]), "rows must sum to 1")
        return [probabilities]
    _require(view.logits.shape == (len(view), len(CLASSES)), "it must lead to logits [B, K]")
    return [view.logits]


def _rows_of(prompting: Prompting) -> list[Tensor]:
    pairs = prompting.prefixes.values()
    return [*prompting.tokens.values(), *(each for pair in pairs for each in pair)]


def _build(spec: Spec, others: Mapping[str, Spec], seed: int) -> tuple[Model, Any]:
    tiny: dict[str, Any] = {"backbone": TinyBackboneSpec(), "head": TinyHeadSpec()}
    parts: dict[str, Any] = tiny | {**others, spec.kind: spec}
    slots = {name: parts.pop(name) for name in ModelParts.model_fields if name in parts}
    slots["prompts"] = {n: parts.pop(n) for n in list(parts) if parts[n].kind == "prompt"}
    recipe = Recipe.model_construct(
        seed=seed, model=ModelParts.model_construct(**slots), parts=parts
    )
    model = Model(recipe, CLASSES, settle_preprocessing(recipe), torch.device("cpu"))
    return model, model.parts[spec.kind]


def _random_rows(preprocessing: Preprocessing) -> Pool:
    index = torch.arange(ROWS)
    shape = (ROWS, preprocessing.channels, *preprocessing.stored_size)
    images = torch.randint(256, shape, dtype=torch.uint8)
    labels = Labels.certain(index % len(CLASSES))
    return Pool(Batch(index, index * 0, images, labels=labels, extras={"map": 255 - images}))


def _close(first: list[Tensor], second: list[Tensor]) -> bool:
    return len(first) == len(second) and all(
        a.shape == b.shape and torch.allclose(a, b, atol=1e-4)
        for a, b in zip(first, second, strict=True)
    )


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


class TinyBackboneSpec(BackboneSpec):
    use: str = "tiny"
    implementation = "shiftkit.testing:TinyBackbone"


class TinyHeadSpec(HeadSpec):
    use: str = "tiny-head"
    implementation = "shiftkit.testing:TinyHead"


class TinyBackbone(Backbone[TinyBackboneSpec]):
    def __init__(self, spec: TinyBackboneSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.width = self.token_width = self.word_width = 8
        self.depth = 12
        self.linear = nn.Linear(3 * 8 * 8, self.width)

    @classmethod
    def preprocessing(cls, spec: TinyBackboneSpec, size: tuple[int, int] | None) -> Preprocessing:
        return Preprocessing((8, 8), crop=0.8)

    def encode(self, images: Tensor) -> Tensor:
        return self.linear(images.flatten(1))

    def prompted(
        self, images: Tensor, prompts: Sequence[Prompting], shared: dict[str, Any]
    ) -> Tensor:
        return self(images) + sum(rows.mean(1) for each in prompts for rows in _rows_of(each))

    def encode_text(self, texts: Sequence[str], context: Tensor | None = None) -> Tensor:
        words = torch.tensor([sum(text.encode()) for text in texts])[:, None] * torch.arange(8)
        return words.sin() + (0 if context is None else context.sum(1))

    def text_scale(self) -> Tensor:
        return torch.tensor(10.0)


class TinyHead(Head[TinyHeadSpec]):
    def __init__(self, spec: TinyHeadSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.linear = nn.Linear(setup.width, len(setup.classes))

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        return self.linear(features)
