"""Small data, and ways to look into a run."""

import json
from collections import defaultdict

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

import shiftkit
from shiftkit.data.pool import Pool
from shiftkit.engine.loop import StageRun
from shiftkit.engine.model import Model, settle_preprocessing
from shiftkit.parts import Batch, Labels, Rows

CLASSES = ("bar", "box", "post")
QUICK = {
    "stages.source.epochs": 2,
    "stages.source.batch_size": 16,
    "stages.adapt.epochs": 2,
    "stages.adapt.batch_size": 16,
}
PAPERS = ("ape", "conda", "ebtsa", "ldaucid")
SHAPES = {
    "bar": np.s_[12:18, 2:28],
    "box": np.s_[7:23, 7:23],
    "post": np.s_[2:28, 12:18],
    "dot": np.s_[2:6, 2:6],
}


def write_domain(folder, seed, classes=CLASSES, each=14, brightness=0):
    """Class folders of bright shapes on noise."""
    random = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = random.integers(brightness, brightness + 60, (30, 30, 3))
            pixels[SHAPES[name]] += 130
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{name}{number}.png")
    return folder


def weights(run, *parts):
    state = load_file(run.folder / "model.safetensors")
    return {key: value for key, value in state.items() if not parts or key.split(".")[1] in parts}


def identical(first, second):
    assert first, "there is nothing to compare"
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def events(run, kind):
    lines = (run.folder / "log.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def target_scores(run, when="after"):
    return next(each for name, each in run.metrics[when].items() if name.startswith("target"))


def spy(monkeypatch, cls, method, note):
    """Notes something of every call to a method."""
    notes, original = [], getattr(cls, method)

    def noting(*arguments, **options):
        notes.append(note(*arguments))
        return original(*arguments, **options)

    monkeypatch.setattr(cls, method, noting)
    return notes


def gradients_by_loss(monkeypatch):
    """For each loss term of a run, the parts that its gradient reaches."""
    reached = defaultdict(set)
    total_loss = StageRun._total_loss

    def noting(run, step, update):
        for name, spec in run.stage.losses.items():
            views = [step.view(stream) for stream in spec.streams()]
            if spec.update != update or None in views:
                continue
            value = run.model.parts[f"{run.name}/{name}"](*views)
            for term, each in value.items() if isinstance(value, dict) else [("", value)]:
                for part in run.rates:
                    parameters = list(run.model.parts[part].parameters())
                    slopes = torch.autograd.grad(
                        each, parameters, retain_graph=True, materialize_grads=True
                    )
                    if any(slope.any() for slope in slopes):
                        reached[f"{name}.{term}".rstrip(".")].add(part)
        return total_loss(run, step, update)

    monkeypatch.setattr(StageRun, "_total_loss", noting)
    return reached


def built(recipe, classes=CLASSES, **changes):
    """A recipe's parts on a small backbone, at the start of its first episode."""
    plan = shiftkit.check(recipe, backbone="lenet", set=changes)
    model = Model(plan.recipe, classes, settle_preprocessing(plan.recipe), torch.device("cpu"))
    for part in model.parts.values():
        part.begin_episode(plan.episodes()[0])
    return model


def feature_rows(model, features, labels=None, domain=0, start=0):
    """A whole set that enters `model` at the head. Each row has an image that shows its index."""
    features = torch.as_tensor(features, dtype=torch.float)
    index = start + torch.arange(len(features))
    images = index.view(-1, 1, 1, 1).expand(-1, 1, 28, 28).to(torch.uint8)
    labels = None if labels is None else Labels.certain(torch.as_tensor(labels))
    domains = torch.as_tensor(domain).expand(len(index))
    return Rows(model, Pool(Batch(index, domains, images, features, labels)))
