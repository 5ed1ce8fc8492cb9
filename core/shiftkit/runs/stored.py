"""Saving a run's models, and a finished run as the user holds it."""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shiftkit.api import PathLike
from shiftkit.data.batch import Batch
from shiftkit.data.domains import describe_unreadable
from shiftkit.data.extras import read_batch
from shiftkit.data.listing import Images, Listing, list_images
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.discovery.catalog import Catalog, installed
from shiftkit.engine.device import choose_device, tuned_and_repeatable
from shiftkit.engine.model import Model
from shiftkit.errors import ShiftkitError
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.predictions import Predictions, check_replaceable, classify
from shiftkit.evaluation.scores import Scores, score
from shiftkit.evaluation.sites import SiteClassifier
from shiftkit.evaluation.standalone import Routed, Standalone
from shiftkit.parts.network import Network, lending
from shiftkit.progress import Progress
from shiftkit.recipe.files import read_toml
from shiftkit.recipe.plan import Plan
from shiftkit.recipe.schema import Data, Recipe
from shiftkit.runs.bundle import write_bundle
from shiftkit.runs.fingerprint import file_hash
from shiftkit.runs.folder import FORMAT, RunFolder, write_json
from shiftkit.runs.sites import read_looks, routed
from shiftkit.runs.weights import frozen_hub_weights, read_models, write_weights

LIBRARIES = ("shiftkit", "torch", "numpy", "pillow")
EXTRAS_KEYS = ("captions", "caption_column", "maps")


class Run:
    """A finished run: its folder, its scores, and a model that is ready to use."""

    def __init__(self, folder: RunFolder, classifier: Classifier) -> None:
        self.folder = folder.path
        self.classes = classifier.classes
        self.metrics: dict[str, Any] = json.loads(folder.metrics.read_bytes())
        self._classifier = classifier
        # Each site's own model, if a router chooses among several.
        self.sites: dict[str, Run] = {}
        if isinstance(classifier, SiteClassifier):
            folders = folder.site_folders(folder.read_manifest())
            self.sites = {name: Run(folders[name], each) for name, each in classifier.sites.items()}

    @property
    def preprocessing(self) -> Preprocessing:
        return self._classifier.preprocessing

    @property
    def answers(self) -> tuple[str, ...]:
        """The columns of its probabilities: the classes, and any label for images of none."""
        return self._classifier.answers

    def as_module(self) -> Standalone | Routed:
        """Its classifier as one `nn.Module`, from batches of resized images to probabilities."""
        classifier = self._classifier
        return (
            Routed(classifier) if isinstance(classifier, SiteClassifier) else Standalone(classifier)
        )

    def on(self, device: str) -> Run:
        """The run opened again, on that device."""
        return self._open(RunFolder(self.folder), device)

    def save(self, out: PathLike, *, overwrite: bool = False) -> None:
        """Writes a copy of its folder that needs no hub weights from elsewhere."""
        here, there = RunFolder(self.folder), RunFolder(Path(out))
        write_bundle(here, there, overwrite, lambda folder: self._open(folder, "cpu").parts)

    def lending(self) -> AbstractContextManager[None]:
        """Inside, its model can be built again even if it was made from the caller's module."""
        backbone = self._classifier.models[0].parts.get("backbone")
        return lending(
            backbone.whole() if isinstance(backbone, Network) and backbone.borrows else None
        )

    def _open(self, folder: RunFolder, device: str) -> Run:
        with self.lending():
            return restore(folder, folder.read_manifest(), installed(), device)

    @cached_property
    def parts(self) -> Mapping[str, Any]:
        """Its trained parts by their names in the recipe. Those beside the classifier load now."""
        model, folder = self._classifier.models[0], RunFolder(self.folder)
        recipe = model.recipe
        if not recipe.parts.keys() <= model.parts.keys():
            build = partial(Model, recipe, preprocessing=model.preprocessing, device=model.device)
            with self.lending(), tuned_and_repeatable(model.device):
                model = read_models(folder, folder.read_manifest(), recipe, build)[0]
        return {name: model.parts[name] for name in (*recipe.model.specs(), *recipe.parts)}

    @property
    def maps(self) -> tuple[str, ...]:
        """The columns of metadata that it read maps from."""
        return tuple(self._extras().maps)

    def read(self, images: Images, maps: Sequence[str] | None = None) -> tuple[list[str], Batch]:
        """The images' names, and their rows as the run's parts take them, on the CPU.

        `maps` names other columns to read than its own.
        """
        data = self._extras() if maps is None else self._extras(maps=list(maps))
        return read_batch(images, self._classifier.preprocessing, data)

    def _extras(self, **changes: object) -> Data:
        tables = read_toml(RunFolder(self.folder).recipe).get("data", {})
        return Data.parse({key: tables.get(key, False) for key in EXTRAS_KEYS} | changes)

    def digest(self) -> str:
        """Equal for two models with the same weights, classes and preprocessing."""
        return self._classifier.digest()

    def __repr__(self) -> str:
        return f"Run('{self.folder}')"

    def predict(
        self,
        images: Images,
        *,
        out: PathLike | None = None,
        probabilities: bool = False,
        overwrite: bool = False,
        progress: bool = True,
    ) -> Predictions:
        listing = self._list(images)
        if out is not None:
            check_replaceable(out := Path(out).expanduser(), listing, overwrite, self.answers)
        predictions = classify(self._classifier, listing, Progress(progress))
        if out is not None:
            predictions.write_csv(Path(out), not overwrite, probabilities)
        return predictions

    def evaluate(self, images: Images, *, progress: bool = True) -> Scores:
        listing = self._list(images)
        listing.require_scorable(self.classes)
        predictions = classify(self._classifier, listing, Progress(progress))
        if predictions.unreadable:
            raise ShiftkitError(
                f"{describe_unreadable(predictions.unreadable)}\nMend or remove them."
            )
        labels = listing.label_numbers(self.classes, self._classifier.reject_label)
        scores = score(predictions.probabilities.argmax(1), labels, predictions.classes)
        assert scores is not None
        return scores

    def _list(self, images: Images) -> Listing:
        if not self.classes:
            raise ShiftkitError(f"the run in {self.folder} trained no classifier.")
        for caveat in self.metrics.get("caveats", ()):
            Progress().say(caveat)
        return list_images(images, self.classes)


def describe_run(plan: Plan, classifier: Classifier, catalog: Catalog) -> dict[str, Any]:
    """The manifest, but for the hash of the weights, which marks a run as finished."""
    first = classifier.models[0]
    data = plan.recipe.data
    datasets = [each for each in data.source + data.target + data.test if not isinstance(each, str)]
    specs = [*plan.recipe.specs().values(), *datasets]
    used = {type(spec) for spec in specs}
    plugins = [each for each in catalog.plugins if not used.isdisjoint(each.parts.values())]
    backbone = first.parts.get("backbone")
    return {
        "shiftkit_format": FORMAT,
        "recipe": plan.name,
        "seed": plan.recipe.seed,
        "device": str(first.device),
        "precision": first.precision,
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES}
        | {plugin.distribution: plugin.version for plugin in plugins if plugin.distribution},
        "parts": {spec.use: catalog.origin(spec) for spec in specs},
        "pretrained": backbone.weights_origin() if backbone else None,
        "frozen": frozen_hub_weights(first),
        "classes": classifier.classes,
        "preprocessing": asdict(classifier.preprocessing),
    }


def save(
    folder: RunFolder, manifest: dict[str, Any], models: Sequence[Model], metrics: Mapping[str, Any]
) -> None:
    write_weights(folder, models, manifest["frozen"])
    write_json(folder.metrics, metrics)
    members = [{"classes": model.classes} for model in models]
    hashes = {folder.weights.name: file_hash(folder.weights)}
    write_json(folder.manifest, manifest | {"members": members, "sha256": hashes})


def preprocessing_of(manifest: Mapping[str, Any]) -> Preprocessing:
    return TypeAdapter(Preprocessing).validate_python(manifest["preprocessing"])


def restore(folder: RunFolder, manifest: Mapping[str, Any], catalog: Catalog, device: str) -> Run:
    if not (folders := folder.site_folders(manifest)):
        return Run(folder, read_classifier(folder, catalog, device))
    looks = {name: read_looks(each) for name, each in folders.items()}
    if not looks[manifest["sites"][-1]]:
        raise ShiftkitError(f"{folder.looks} is missing. Copy the whole run folder.")
    sites = {name: read_classifier(each, catalog, device) for name, each in folders.items()}
    return Run(folder, routed(sites, looks))


def read_classifier(folder: RunFolder, catalog: Catalog, device: str) -> Classifier:
    """The run's own, whatever other sites it has."""
    manifest = folder.read_manifest()
    # Prediction must not depend on the plugins that only the data and the losses came from.
    tables = read_toml(folder.recipe)
    recipe = Recipe.parse({key: tables.get(key, {}) for key in ("model", "parts")}, catalog)
    preprocessing = preprocessing_of(manifest)
    chosen = choose_device(device)
    build = partial(Model, recipe, preprocessing=preprocessing, device=chosen, classifier_only=True)
    with tuned_and_repeatable(chosen):
        models = read_models(folder, manifest, recipe, build)
    return Classifier(models, tuple(manifest["classes"]), recipe.model.reject_label())
