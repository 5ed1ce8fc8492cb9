"""The source models, targets and class mixes of `safe.py`."""

import random
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import shiftkit
from shiftkit_basics import HandwrittenDigitsSpec, PrintedDigitsSpec, RotatedDigitsSpec

PLAIN = {"model.neck": False, "stages.source.train.neck": False, "model.head": {"use": "linear"}}
UNSMOOTHED = {"stages.source.losses.classify.smoothing": 0.0}
DIGITS = {"stages.source.epochs": 10, "stages.source.keep_best": 0, "data.holdout": 0}
PHOTOS = PLAIN | UNSMOOTHED | DIGITS | {"data.image_size": 64, "stages.source.batch_size": 32}
PHOTOS |= {"stages.source.epochs": 4, "stages.source.optimizer.clip": 5}
RESNET = PHOTOS | {"model.backbone.name": "resnet18.tv_in1k", "stages.source.train.backbone": 3e-3}
VIT = PHOTOS | {"model.backbone.name": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"}
DEFECTS = {"0": 0.95, "6": 0.02, "8": 0.02, "9": 0.01}

# Each model's images, recipe and changes to it.
SOURCES = {
    "mnist": ("mnist-train", "source-only-digits", DIGITS),
    "usps": ("usps-train", "source-only-digits", DIGITS),
    "printed": ("printed", "source-only-digits", DIGITS | PLAIN | UNSMOOTHED),
    "bare": ("mnist-train", "source-only-digits", DIGITS | PLAIN | UNSMOOTHED),
    "defects": (
        "defects",
        "source-only-digits",
        DIGITS | UNSMOOTHED | {"stages.source.epochs": 40},
    ),
    "art": ("art-train", "source-only", RESNET),
    "amazon": ("amazon-train", "source-only", RESNET),
    "photo": ("photo-train", "source-only", VIT),
}
FOLDERS = {
    "mnist-train": "digits/mnist/train",
    "mnist": "digits/mnist/test",
    "usps-train": "digits/usps/train",
    "usps": "digits/usps/train",
    "usps-test": "digits/usps/test",
    "art": "pacs/art_painting",
    **{name: f"pacs/{name}" for name in ("cartoon", "photo", "sketch")},
    **{name: f"office31/{name}" for name in ("amazon", "dslr", "webcam")},
}
# A source model takes the first share of these domains, and their targets the rest.
SHARED, SOURCE_SHARE = ("art", "amazon", "photo"), 0.6
MOST_HELD_OUT = {"digits": 120, "photos": 40}
TARGET_SIZE = {"digits": 800, "photos": 200}


@dataclass(frozen=True)
class Case:
    source: str
    target: str
    mix: str

    def __str__(self):
        return f"{self.source}:{self.target}:{self.mix}"

    @property
    def shifted(self):
        trained_on = SOURCES[self.source][0].replace("defects", "mnist").removesuffix("-train")
        return trained_on != self.target.removesuffix("-test")

    @property
    def family(self):
        return "digits" if SOURCES[self.source][1].endswith("digits") else "photos"


def shares_of(mix, sizes, choose):
    """Each class's share of the target. Which are common, rare or absent is up to `choose`."""
    if mix == "defects":
        return DEFECTS
    classes = choose.sample(sorted(sizes), len(sizes))
    weights = {
        "long-tail": [20 ** (-rank / (len(classes) - 1)) for rank in range(len(classes))],
        "95-2-2-1": [95, 2, 2, 1],
        "half-absent": [1] * (len(classes) // 2),
    }.get(mix, [sizes[name] for name in classes])
    return {name: weight / sum(weights) for name, weight in zip(classes, weights, strict=False)}


class Material:
    """Makes what the cases need under `work`, once."""

    def __init__(self, data, work, device="auto"):
        self.data, self.work, self.device = data, work, device
        work.mkdir(parents=True, exist_ok=True)
        self.images = cache(self._images)
        self.load = cache(lambda name: shiftkit.load(self.source_run(name), device=device))

    def source_run(self, name):
        out = self.work / "models" / name
        if not (out / "metrics.json").exists():
            domain, recipe, changes = SOURCES[name]
            source = write_list(self.work / f"{domain}.csv", self.images(domain))
            options = {"device": self.device, "overwrite": True, "progress": False}
            shiftkit.run(recipe, source=source, set=changes, out=out, **options)
        return out

    def draw(self, case, seed):
        """The target's images and the held-out ones, by class, and each class's share."""
        images, choose = self.images(case.target), random.Random(f"{case} {seed}")
        shares = shares_of(case.mix, {name: len(each) for name, each in images.items()}, choose)
        held_out, rest = {}, {}
        for name in shares:
            paths = choose.sample(images[name], len(images[name]))
            cut = min(len(paths) // 3, MOST_HELD_OUT[case.family])
            held_out[name], rest[name] = paths[:cut], paths[cut:]
        size = min(TARGET_SIZE[case.family], *(len(rest[name]) / shares[name] for name in shares))
        if case.mix == "64-images":
            few = set(choose.sample([path for name in rest for path in rest[name]], 64))
            target = {name: [path for path in rest[name] if path in few] for name in rest}
        else:
            target = {name: rest[name][: max(round(size * shares[name]), 1)] for name in rest}
        return target, held_out, shares

    def _images(self, domain):
        """Paths by class."""
        if domain == "defects":
            images = self.images("mnist-train")
            return {name: images[name][: round(1000 * share)] for name, share in DEFECTS.items()}
        whole = domain.removesuffix("-train")
        if whole not in SHARED:
            return by_class(self._folder(domain))
        images = by_class(self._folder(whole))
        for name, paths in images.items():
            random.Random(0).shuffle(paths)
            cut = round(SOURCE_SHARE * len(paths))
            images[name] = paths[cut:] if domain == whole else paths[:cut]
        return images

    def _folder(self, domain):
        if domain in FOLDERS:
            return self.data / FOLDERS[domain]
        folder = self.work / domain
        if not folder.exists():
            spec, unfinished = self._dataset(domain), self.work / f"{domain}.part"
            for number, (image, label) in enumerate(spec.load_class()(spec).labelled_images()):
                (unfinished / label).mkdir(parents=True, exist_ok=True)
                image.save(unfinished / label / f"{number}.png")
            unfinished.rename(folder)
        return folder

    def _dataset(self, domain):
        if domain.startswith("turned-"):
            upright = self._folder(domain.removeprefix("turned-"))
            return RotatedDigitsSpec(degrees=30, images=str(upright))
        return {"printed": PrintedDigitsSpec, "handwritten": HandwrittenDigitsSpec}[domain]()


def by_class(folder):
    images = defaultdict(list)
    for path in sorted(Path(folder).glob("*/*")):
        images[path.parent.name].append(path)
    return dict(images)


def write_list(file, images):
    lines = (f"{path},{name}\n" for name, paths in images.items() for path in paths)
    file.write_text("path,label\n" + "".join(lines), encoding="utf-8")
    return file
