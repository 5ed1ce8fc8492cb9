"""Small data, and ways to look into a run."""

import json
from collections import defaultdict
from dataclasses import replace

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
PROMPTED = ("dualprompt", "s-iprompts", "s-liprompts", "dapl", "dapl-paper", "l2p")
TINY_VIT = {"use": "timm", "name": "test_vit", "pretrained": False}
TINY_CLIP = {
    "use": "clip",
    "name": "ViT-B-32.openai",
    "pretrained": False,
    "config": {
        "embed_dim": 12,
        "vision_cfg": {
            "image_size": 32,
            "layers": 6,
            "width": 16,
            "head_width": 8,
            "patch_size": 8,
        },
        "text_cfg": {"context_length": 77, "width": 8, "heads": 2, "layers": 2},
    },
}
SHAPES = {
    "bar": np.s_[12:18, 2:28],
    "box": np.s_[7:23, 7:23],
    "post": np.s_[2:28, 12:18],
    "dot": np.s_[2:6, 2:6],
    "tile": np.s_[20:28, 20:28],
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
                    parameters = run.model.parts[part].trainable()
                    slopes = torch.autograd.grad(
                        each, parameters, retain_graph=True, materialize_grads=True
                    )
                    if any(slope.any() for slope in slopes):
                        reached[f"{name}.{term}".rstrip(".")].add(part)
        return total_loss(run, step, update)

    monkeypatch.setattr(StageRun, "_total_loss", noting)
    return reached


def small_backbone(recipe):
    """Changes that give a recipe the least backbone that it can work with."""
    original = shiftkit.check(recipe).recipe
    teachers = {
        f"parts.{name}.clip": TINY_CLIP
        for name, part in original.parts.items()
        if part.use == "zero-shot" and part.clip != "backbone"
    }
    return teachers | _least_backbone(original.model)


def _least_backbone(model):
    if model.backbone.use == "clip":
        return {"model.backbone": TINY_CLIP, "data.image_size": 32}
    if model.prompts:
        return {"model.backbone": TINY_VIT, "data.image_size": 32}
    return {"model.backbone.use": "lenet"}


def built(recipe, classes=CLASSES, **changes):
    """A recipe's parts on a small backbone, at the start of its first episode."""
    plan = shiftkit.check(recipe, set=small_backbone(recipe) | changes)
    model = Model(plan.recipe, classes, settle_preprocessing(plan.recipe), torch.device("cpu"))
    for episode in plan.episodes()[: 2 if plan.recipe.scenario == "unsupervised" else 1]:
        model.begin_episode(replace(episode, classes=tuple(range(len(classes)))))
    return model


def images_of(count):
    """Random 32-pixel images of domain 0."""
    pixels = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    index = torch.arange(count)
    return Batch(index, 0 * index, pixels.repeat_interleave(8, 2).repeat_interleave(8, 3))


def feature_rows(model, features, labels=None, domain=0, start=0):
    """A whole set that enters `model` at the head. Each row has an image that shows its index."""
    features = torch.as_tensor(features, dtype=torch.float)
    index = start + torch.arange(len(features))
    images = index.view(-1, 1, 1, 1).expand(-1, 1, 28, 28).to(torch.uint8)
    labels = None if labels is None else Labels.certain(torch.as_tensor(labels))
    domains = torch.as_tensor(domain).expand(len(index))
    return Rows(model, Pool(Batch(index, domains, images, features, labels)))
