"""Small data, and ways to look into a run."""

import json

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

CLASSES = ("bar", "box", "post")
QUICK = {
    "stages.source.epochs": 2,
    "stages.source.batch_size": 16,
    "stages.adapt.epochs": 2,
    "stages.adapt.batch_size": 16,
}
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
