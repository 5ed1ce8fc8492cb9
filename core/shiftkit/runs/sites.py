"""The models that an adapted run keeps beside its own: the original, and any earlier sites."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shiftkit.data.domains import RunData
from shiftkit.data.extras import read_centres
from shiftkit.data.listing import list_images
from shiftkit.data.pool import Pool
from shiftkit.errors import refuse
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.sites import MOST_LOOKS, SiteClassifier, looks_of
from shiftkit.recipe.adapted import Adapted
from shiftkit.recipe.plan import Plan
from shiftkit.runs.folder import ORIGINAL, ORIGINAL_SITE, SITES, RunFolder, write_json
from shiftkit.runs.tensors import Snapshot
from shiftkit.runs.writing import link

type Open = Callable[[RunFolder], Classifier]


def read_looks(folder: RunFolder) -> dict[str, Tensor]:
    """Those of each domain that the run's own model has been trained on."""
    return Snapshot.read(folder.looks).group("looks") if folder.looks.exists() else {}


def write_looks(folder: RunFolder, looks: Mapping[str, Tensor]) -> None:
    if looks:
        snapshot = Snapshot()
        snapshot.put("looks", looks)
        snapshot.write(folder.looks)


def routed(
    sites: Mapping[str, Classifier], looks: Mapping[str, Mapping[str, Tensor]]
) -> SiteClassifier:
    return SiteClassifier(sites, {name: _in_turn(each) for name, each in looks.items() if each})


def _in_turn(looks: Mapping[str, Tensor]) -> Tensor:
    """A row of each domain in turn, so that the first few stand for all."""
    groups = [looks[domain] for domain in sorted(looks)]
    turn = torch.cat([torch.arange(len(each)) for each in groups])
    return torch.cat(groups)[turn.argsort(stable=True)][:MOST_LOOKS]


@dataclass(frozen=True)
class Sites:
    """What a new run keeps beside its own model."""

    classifier: Classifier
    own_looks: Mapping[str, Tensor]
    # The model before any adaptation, if this run is one.
    original: RunFolder | None = None
    # The run's own site, if it is one.
    name: str | None = None
    # Each earlier site's folder, and its looks.
    others: Mapping[str, tuple[RunFolder, Mapping[str, Tensor]]] = field(default_factory=dict)

    def listed(self) -> dict[str, list[str]]:
        """For the manifest."""
        return {"sites": [*self.others, self.name]} if self.name else {}

    def describe(self) -> dict[str, Any]:
        """For metrics.json: how many of a site's images are routed to it, were they new."""
        if not isinstance(self.classifier, SiteClassifier):
            return {}
        shares = zip(self.classifier.sites, self.classifier.router.accuracies, strict=True)
        return {"sites": {name: {"routing": share} for name, share in shares}}

    def check_free(self, folder: RunFolder) -> None:
        """A folder of the user's would go with the run, once the run had written in it."""
        for name, needed in ((ORIGINAL, self.original), (SITES, self.others)):
            if needed:
                folder.check_subfolder_free(name)

    def write(self, folder: RunFolder) -> None:
        write_looks(folder, self.own_looks)
        if self.original:
            _copy_model(self.original, read_looks(self.original), folder.subfolder(ORIGINAL))
        for number, (site, looks) in enumerate(self.others.values()):
            _copy_model(site, looks, folder.subfolder(SITES) / str(number))


def _copy_model(run: RunFolder, looks: Mapping[str, Tensor], to: Path) -> None:
    """The run's own model alone, as a run folder."""
    if to.resolve() == run.path.resolve():
        return
    copy, manifest = RunFolder(to), run.read_manifest()
    manifest.pop("sites", None)
    write_json(copy.manifest, manifest)
    link(run.weights, copy.weights)
    for path in (run.recipe, run.metrics):
        shutil.copyfile(path, to / path.name)
    write_looks(copy, looks)


def gather_sites(plan: Plan, data: RunData, own: Classifier, open_site: Open) -> Sites:
    model, earlier = own.models[0], plan.earlier
    trained = {
        (key, number)
        for member in range(len(own.models) if own.classes else 0)
        for episode in plan.episodes(member)
        for key, numbers in episode.sets.items()
        for number in numbers
        if key != "labelled_target"
    }
    looks = {str(n): looks_of(model, data.domains[key][n].pool) for key, n in trained}
    if not isinstance(earlier, Adapted):
        return Sites(own, (read_looks(earlier.folder) if earlier else {}) | looks)
    if (site := earlier.site) is None:
        return Sites(own, looks, earlier.original)

    others = {name: (folder, read_looks(folder)) for name, folder in earlier.sites.items()}
    if site in others:  # the newest images count most, and the earlier ones still do
        looks["earlier"] = _in_turn(others.pop(site)[1])
        looks = {"all": _in_turn(looks)}
    if path := plan.recipe.data.source_sample:
        others[ORIGINAL_SITE][1]["given"] = looks_of(model, _sample(path, own))
    sites = {name: open_site(folder) for name, (folder, _) in others.items()}
    for name in (name for name, each in sites.items() if each.answers != own.answers):
        refuse("--recipe", f"it gives other answers than the site '{name}'. Choose another.")
    all_looks = {name: each for name, (_, each) in others.items()} | {site: looks}
    return Sites(routed(sites | {site: own}, all_looks), looks, earlier.original, site, others)


def _sample(path: str, classifier: Classifier) -> Pool:
    images = list_images(path, classifier.classes).images
    spread = images[:: max(len(images) // MOST_LOOKS, 1)]
    pixels = read_centres(spread, classifier.preprocessing)
    return Pool.unlabelled(pixels, range(len(pixels)), 0, classifier.device)
