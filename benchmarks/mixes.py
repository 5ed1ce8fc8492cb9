"""Each mix beside its parents, on the same backbone and images."""

import argparse
import random
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

from harness import SMALL_VIT, UNAUGMENTED, accuracies, without

import shiftkit

CLIP = {"use": "clip", "name": "ViT-B-32.openai", "size": 224}
ZERO_SHOT = {"data.crop": 0.875, "data.resize": "squash", "model.backbone": CLIP}
FROZEN = without(
    *("parts.augment", "streams.source", "streams.target.through"),
    *("stages.source.train.backbone", "stages.adapt.train.backbone"),
)
SHOT_ON_CLIP = {"shot": FROZEN, "shot-clip": {}}
LDAUCID_ON_CLIP = {"ldaucid": {}, "ldaucid-clip": {}}
PACS = ("photo", "art_painting", "cartoon", "sketch")


def subset(data, lists, domain, count=None, classes=slice(None)):
    """A list of `count` random images, from a slice of the shuffled classes. It never varies."""
    folder = data / domain
    names = sorted(each.name for each in folder.iterdir())
    random.Random(0).shuffle(names)
    paths = sorted(path for name in names[classes] for path in (folder / name).iterdir())
    file = lists / f"{domain.replace('/', '-')}-{count}-{classes.start}-{classes.stop}.csv"
    chosen = random.Random(0).sample(paths, min(count or len(paths), len(paths)))
    file.write_text("".join(f"{path},{path.parent.name}\n" for path in chosen))
    return file


def rows(shared, changes):
    """The arguments of each recipe's run: those that all share, and its own `set`."""
    return {
        recipe: shared | {"recipe": recipe, "set": shared.get("set", {}) | own}
        for recipe, own in changes.items()
    }


def pacs(source, target, images, full=False):
    """A ResNet-18 student. Small, it sees 64 px of the 112 that the teacher gets."""
    count = None if full else 256
    student = {"model.backbone.name": "resnet18.tv_in1k", "stages.source.epochs": 10}
    if not full:
        student |= {"model.backbone.size": 64, "stages.adapt.epochs": 10}
    pair = {"source": images(f"pacs/{source}", count), "target": images(f"pacs/{target}", count)}
    return rows(
        pair | {"image_size": 112},
        {"zero-shot": ZERO_SHOT, "shot": student, "shot-teacher": student},
    )


def office(changes, order, images, full=False):
    """CLIP is the frozen backbone too, so the teacher brings only the classes' names."""
    source, *targets = (
        images(f"office31/{domain}", 620 if domain == "amazon" and not full else None)
        for domain in order
    )
    shared = {"source": source, "target": targets, "image_size": 224, "set": ZERO_SHOT}
    return rows(shared, {"zero-shot": {}} | changes)


def digits(source, target, images, full=False):
    """The source, the target, and then the target's test split turned by 25°."""
    count = None if full else 2000
    turned = {"use": "rotated-digits", "images": images(f"digits/{target}/test", count)}
    domains = {
        "source": images(f"digits/{source}/train", count),
        "target": [images(f"digits/{target}/train", count), turned | {"degrees": 25}],
        "set": {"scenario": "continual"},
    }
    shot = {} if full else {"stages.source.epochs": 15, "stages.adapt.epochs": 10}
    conda = shot | {"stages.adapt": {"epochs": False, "steps": 15}, "data.scored_chunks": 1}
    return rows(
        domains,
        {
            "shot-digits": shot,
            "ldaucid-digits": {},
            "ldaucid-shot-digits": {},
            "shot-replay-digits": shot,
            "conda-digits": conda,
            "conda-anchored-digits": conda,
        },
    )


def cifar(classes, images, full=False, each=50):
    """Tasks of five classes with `each` images of each, or in full, of ten with all of theirs."""
    count = classes.stop - classes.start
    tasks = SMALL_VIT | {
        "source": images("cifar100/train", None if full else each * count, classes),
        "test": images("cifar100/test", None, classes),
        "image_size": 224 if full else 64,
        "set": {"data": {"tasks": count // (10 if full else 5), "holdout": 0, "crop": 1}},
    }
    short = {} if full else UNAUGMENTED | {"stages.task.epochs": 3}
    slow = {} if full else short | {"stages.task.batch_size": 24}
    ridge = {} if full else {"model.head.width": 2000}
    return rows(
        tasks,
        {
            "ranpac": ridge,
            "dualprompt": short,
            "dualprompt-ranpac": short | ridge,
            "slca": slow,
            "slca-ranpac": slow | ridge,
            "dualprompt-aligned": short,
        },
    )


def sites(order, images, full=False):
    """PACS's domains in turn, of which only the first has labels."""
    first, *later = (images(f"pacs/{domain}", None if full else 256) for domain in order)
    domains = SMALL_VIT | {
        "source": first,
        "target": later,
        "image_size": 128 if full else 64,
        "set": {"scenario": "continual", "data": {"holdout": 0.2, "crop": 1, "resize": "squash"}},
    }
    epochs = {"stages.source.epochs": 10, "stages.adapt.epochs": 15 if full else 4}
    return rows(domains, {"shot": epochs, "shot-prompts": epochs})


# Settings were chosen on these, which run only when they are named.
TUNING = {
    "photo-cartoon": partial(pacs, "photo", "cartoon"),
    "amazon-dslr": partial(office, SHOT_ON_CLIP | LDAUCID_ON_CLIP, ("amazon", "dslr")),
    "mnist-usps": partial(digits, "mnist", "usps"),
    "cifar-tuning": partial(cifar, slice(0, 20)),
}
REPORTED = {
    "photo-art": partial(pacs, "photo", "art_painting"),
    "photo-sketch": partial(pacs, "photo", "sketch"),
    "amazon-webcam": partial(office, SHOT_ON_CLIP, ("amazon", "webcam")),
    "webcam-amazon": partial(office, SHOT_ON_CLIP, ("webcam", "amazon")),
    "office-in-turn": partial(office, LDAUCID_ON_CLIP, ("dslr", "amazon", "webcam")),
    "usps-mnist": partial(digits, "usps", "mnist"),
    "cifar": partial(cifar, slice(20, 50)),
    "cifar-more": partial(cifar, slice(50, 80), each=100),
    "pacs-in-turn": partial(sites, PACS),
}
FOR_A_GPU = {f"{name}-full": partial(case, full=True) for name, case in REPORTED.items()}
CASES = TUNING | REPORTED | FOR_A_GPU | {"cifar-full": partial(cifar, slice(20, 100), full=True)}


def measure(arguments):
    with tempfile.TemporaryDirectory() as out:
        metrics = shiftkit.run(**arguments, out=out, progress=False).metrics
    scores = {"targets": mean(own)} if (own := accuracies(metrics, "target")) else {}
    if "continual" in metrics:
        scores["final mean"] = 100 * metrics["continual"]["final_mean"]
    return scores


def cell(column, values):
    each = ", ".join(f"{value:.1f}" for value in values)
    return f"{column} {mean(values):.1f} ({each}), spread {max(values) - min(values):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(REPORTED))
    parser.add_argument("--rows", nargs="+", help="recipes; by default all of each case's")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        images = partial(subset, arguments.data.resolve(), Path(scratch))
        everywhere = {"device": arguments.device, "shared": Path(scratch) / "sources"}
        for case in arguments.cases:
            for recipe, run in CASES[case](images).items():
                if recipe not in (arguments.rows or [recipe]):
                    continue
                seeds = arguments.seeds[:1] if recipe == "zero-shot" else arguments.seeds
                scores = [measure(run | everywhere | {"seed": seed}) for seed in seeds]
                cells = (cell(column, [each[column] for each in scores]) for column in scores[0])
                print(case, recipe, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
