"""What the plain loops share: their flags, a stopwatch, and SHOT's network. None uses shiftkit."""

import argparse
import json
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file
from torch import nn
from torchvision import transforms

NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
seconds = Counter()


def flags(description, workers):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--workers", type=int, default=workers)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def begin(parser):
    # Forked workers start at once; Python's newer default has each import torch again.
    torch.multiprocessing.set_start_method("fork")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    return arguments


def autocast(arguments):
    return torch.autocast(torch.device(arguments.device).type, torch.bfloat16, arguments.bf16)


@contextmanager
def timed(name):
    started = time.perf_counter()
    yield
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    seconds[name] += time.perf_counter() - started


def report(accuracy):
    """`spare` is the time of the scoring that the peer does and shiftkit does not."""
    print(json.dumps({"accuracy": accuracy, "stage": seconds["stage"], "spare": seconds["spare"]}))


class SourceModel(nn.Module):
    """A torchvision ResNet, a bottleneck and a classifier, with a `source-only` run's weights."""

    def __init__(self, run, arguments):
        super().__init__()
        manifest = json.loads(Path(run, "manifest.json").read_text())
        self.classes, self.arguments = manifest["classes"], arguments
        self.size = manifest["preprocessing"]["size"][0]
        self.backbone = torchvision.models.get_model(arguments.architecture)
        linear, self.backbone.fc = nn.Linear(self.backbone.fc.in_features, 256), nn.Identity()
        self.neck = nn.ModuleDict({"linear": linear, "norm": nn.BatchNorm1d(256)})
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(256, len(self.classes)))
        renamed = {
            "network.": "",
            "head.length": "head.parametrizations.weight.original0",
            "head.direction": "head.parametrizations.weight.original1",
        }
        state = {}
        for key, tensor in load_file(Path(run, "model.safetensors")).items():
            for old, new in renamed.items():
                key = key.replace(old, new)
            state[key.partition(".")[2]] = tensor
        self.load_state_dict(state)
        self.to(arguments.device)

    def transform(self, train=False):
        crop = [transforms.RandomCrop(self.size), transforms.RandomHorizontalFlip()]
        return transforms.Compose(
            [
                transforms.Resize((self.size * 8 // 7,) * 2),
                *(crop if train else [transforms.CenterCrop(self.size)]),
                transforms.ToTensor(),
                NORMALISE,
            ]
        )

    def forward(self, images):
        with autocast(self.arguments):
            encoded = self.backbone(images.to(self.arguments.device))
        features = self.neck["norm"](self.neck["linear"](encoded.float()))
        return features, self.head(features)
