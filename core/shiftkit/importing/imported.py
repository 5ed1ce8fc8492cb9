"""An imported classifier as a run: a backbone and a linear head, with no stages behind them."""

from collections.abc import Sequence
from pathlib import Path

import torch

from shiftkit.api import PathLike
from shiftkit.discovery.catalog import Catalog
from shiftkit.engine.device import choose_device, tuned_and_repeatable
from shiftkit.engine.model import Model
from shiftkit.evaluation.classifier import Classifier
from shiftkit.importing.readings import Reading
from shiftkit.parts.network import linear_layers, set_linear
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.schema import Recipe
from shiftkit.runs.folder import RunFolder
from shiftkit.runs.stored import Run, describe_run, save
from shiftkit.runs.writing import writing


class Imported(Run):
    """It has no scores, and its `folder` is only where it was read from."""

    def __init__(
        self, reading: Reading, origin: str, catalog: Catalog, device: torch.device
    ) -> None:
        self.reading, self.folder, self.metrics = reading, Path(origin), {"stages": []}
        self._catalog, self._recipe = catalog, _recipe(reading, catalog)
        model = Model(self._recipe, reading.classes, reading.preprocessing, device)
        backbone = model.parts["backbone"]
        whole = reading.network.state_dict()
        state = {f"network.{key}": whole[key] for key in backbone.network.state_dict()}
        kept = {f"others.{n}.value": each for n, each in enumerate(reading.others.values())}
        backbone.load_state_dict(state | kept)
        (head,) = linear_layers(model.head).values()
        set_linear(head, reading.halves.weight, reading.halves.bias)
        self.classes, self.sites = reading.classes, {}
        self._classifier = Classifier([model], reading.classes, None)

    def __repr__(self) -> str:
        return f"Imported('{self.folder}')"

    def on(self, device: str) -> Run:
        with self.lending(), tuned_and_repeatable(chosen := choose_device(device)):
            return Imported(self.reading, str(self.folder), self._catalog, chosen)

    def save(self, out: PathLike, *, overwrite: bool = False) -> None:
        folder = RunFolder(Path(out))
        folder.check_free(overwrite)
        manifest = describe_run(Plan("imported", self._recipe), self._classifier, self._catalog)
        manifest["pretrained"] = f"{self.folder} ({self.reading.title})"
        with writing(folder, overwrite, resume=False) as draft:
            draft.path.mkdir(exist_ok=True)
            draft.log.touch()
            draft.write_recipe(self._recipe.to_toml())
            save(draft, manifest, self._classifier.models, self.metrics)


def _recipe(reading: Reading, catalog: Catalog) -> Recipe:
    keys: dict[str, str | Sequence[str]] = {
        "prefix": reading.prefix,
        "other_keys": [*reading.others],
    }
    backbone = reading.spec.model_copy(update={"cut": reading.halves.cut.model_copy(update=keys)})
    # Named with their packages, since another plugin may have taken either name.
    table = backbone.model_dump(exclude_none=True)
    table["use"] = catalog.named_by(backbone, backbone.use)
    model = {"backbone": table, "head": {"use": "shiftkit:linear"}}
    # The manifest has the whole of the preprocessing.
    data = {"image_size": reading.preprocessing.size}
    return Recipe.parse({"model": model, "data": data}, catalog)
