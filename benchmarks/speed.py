"""shiftkit beside the plain PyTorch loops in plain/, as whole processes, one after another."""

import argparse
import csv
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fast import listed
from PIL import Image
from processes import Cost, print_row, python, settings, shiftkit

PLAIN = Path(__file__).parent / "plain"
ROWS = {
    "plain": [],
    "plain-bf16": ["--bf16"],
    "ours-fp32": settings({"precision": "fp32"}),
    "ours": [],
    "fast": ["--fast"],
}
CAMERA = (4000, 3000)


class Result(NamedTuple):
    cost: Cost
    accuracy: float
    stage: float | None = None  # seconds of training or predicting, without start-up and scoring
    spare: float = 0  # seconds of the scoring that a peer does and shiftkit does not


def plain(options, row, script, *arguments):
    workers = [] if options.workers is None else ["--workers", options.workers]
    common = ["--device", options.device, "--seed", options.seed, *workers]
    cost = python(PLAIN / f"{script}.py", *arguments, *common, *ROWS[row])
    return Result(cost, **json.loads(cost.output.splitlines()[-1]))


def ours(options, row, *arguments):
    with tempfile.TemporaryDirectory() as out:
        common = ["--device", options.device, "--seed", options.seed, "--out", out]
        cost = shiftkit("run", *arguments, *common, *ROWS[row], *options.extra)
        metrics = json.loads(Path(out, "metrics.json").read_text())
    scored = [each for each in metrics["after"].values() if "accuracy" in each]
    right, images = np.sum(
        [(each["accuracy"] * each["images"], each["images"]) for each in scored], 0
    )
    stages = [each["seconds"] for each in metrics["stages"] if each["stage"] != "start"]
    return Result(cost, right / images, sum(stages))


def source_model(options, architecture, size, domain):
    """Trained once, on 20 images of each class, for every row to start from."""
    run = options.work / f"{domain}-{architecture}-{size}{'-untrained' * options.untrained}"
    if not (run / "metrics.json").exists():
        source = listed(options.data / "office31" / domain, options.work, each=20)
        changes = {"stages.source.epochs": options.source_epochs, "stages.source.keep_best": 0}
        changes |= {"model.backbone.pretrained": not options.untrained, "data.holdout": 0}
        shiftkit(
            *("run", "source-only", "--source", source, "--out", run),
            *("--backbone", f"{architecture}.tv_in1k", "--image-size", size, "--overwrite"),
            *("--device", options.device, *settings(changes)),
        )
    return run


def shot(options, row, architecture, size, source, target):
    run, images = (
        source_model(options, architecture, size, source),
        options.data / "office31" / target,
    )
    epochs = options.epochs or 15
    if row.startswith("plain"):
        return plain(
            options, row, "shot", run, images, "--architecture", architecture, "--epochs", epochs
        )
    changes = settings({"stages.adapt.epochs": epochs})
    return ours(options, row, "shot", "--from", run, "--target", images, *changes)


def dualprompt(options, row, backbone, size, tasks):
    folder, epochs = options.work / f"cifar-{tasks}-tasks", options.epochs or 5
    for split in () if folder.exists() else ("train", "test"):
        for each in sorted((options.data / "cifar100" / split).iterdir())[: 10 * tasks]:
            shutil.copytree(each, folder / split / each.name)
    train, test = folder / "train", folder / "test"
    if row.startswith("plain"):
        return plain(
            *(options, row, "dualprompt", train, test, "--backbone", backbone, "--size", size),
            *("--tasks", tasks, "--epochs", epochs, *["--untrained"] * options.untrained),
        )
    changes = {"data.tasks": tasks, "data.holdout": 0, "data.crop": 1, "stages.task.epochs": epochs}
    changes |= {"model.backbone.pretrained": not options.untrained}
    return ours(
        *(options, row, "dualprompt", "--source", train, "--test", test),
        *("--backbone", backbone, "--image-size", size, *settings(changes)),
    )


def camera_photos(options, copies):
    """One webcam image of each class, enlarged, with grain so that it weighs as a photo does."""
    folder = options.work / f"camera-{copies}"
    grain = np.random.default_rng(0).integers(-6, 7, (*CAMERA[::-1], 1), np.int16)
    for each in () if folder.exists() else (options.data / "office31/webcam").iterdir():
        (folder / each.name).mkdir(parents=True)
        pixels = np.asarray(Image.open(min(each.iterdir())).resize(CAMERA)) + grain
        first = folder / each.name / "0.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(first, quality=90)
        for number in range(1, copies):
            first.with_stem(str(number)).hardlink_to(first)
    return folder


def predict(options, row, architecture, size, copies):
    if row in ("ours-fp32", "fast"):  # predictions are always exact, and in fp32
        return None
    run = source_model(options, architecture, size, "amazon")
    images, out = camera_photos(options, copies), options.work / f"{row}.csv"
    if row.startswith("plain"):
        return plain(options, row, "predict", run, images, out, "--architecture", architecture)
    cost = shiftkit("predict", run, images, "--out", out, "--overwrite", "--device", options.device)
    with out.open() as file:
        right = [Path(each["path"]).parent.name == each["label"] for each in csv.DictReader(file)]
    return Result(cost, np.mean(right))


RESNET18, RESNET50 = ({"architecture": f"resnet{n}", "size": s} for n, s in ((18, 112), (50, 224)))
VIT_TINY = {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "size": 96}
VIT_BASE = {"backbone": "vit_base_patch16_224.augreg_in21k", "size": 224}
CASES = {
    "shot": partial(shot, **RESNET18, source="amazon", target="dslr"),
    "dualprompt": partial(dualprompt, **VIT_TINY, tasks=2),
    "predict": partial(predict, **RESNET18, copies=12),
    # These want a GPU.
    "shot-full": partial(shot, **RESNET50, source="amazon", target="webcam"),
    "shot-large-full": partial(shot, **RESNET50, source="webcam", target="amazon"),
    "dualprompt-full": partial(dualprompt, **VIT_BASE, tasks=3),
    "predict-full": partial(predict, **RESNET50, copies=100),
}
COLUMNS = ("Case", "Row", "Accuracy", "Process, s", "Stage, s", "CPU, s", "Peak, MB")


def ratios(peer, own):
    """How many times as long the peer takes."""
    cells = [
        peer.cost.seconds / own.cost.seconds,
        (peer.cost.seconds - peer.spare) / own.cost.seconds,
        own.stage and peer.stage / own.stage,
        peer.cost.cpu_seconds / own.cost.cpu_seconds,
    ]
    return [f"{each:.2f}×" if each else "" for each in cells]


def compare(options):
    results = {}
    print_row(*COLUMNS, header=True)
    for case in options.cases:
        for row in options.rows:
            if result := CASES[case](options, row):
                results[case, row], cost = result, result.cost
                figures = (100 * result.accuracy, cost.seconds, result.stage, cost.cpu_seconds)
                cells = ("" if each is None else f"{each:.1f}" for each in figures)
                print_row(case, row, *cells, round(cost.megabytes))
    print()
    kinds = ("Process", "Process, scoring only as often as ours", "Stage", "CPU")
    print_row("Case", "Row", "Against", *kinds, header=True)
    for (case, row), own in results.items():
        for peer in () if row.startswith("plain") else ("plain", "plain-bf16"):
            if (case, peer) in results:
                print_row(case, row, peer, *ratios(results[case, peer], own))


def usual_rows(options):
    """Without instructions for it, bf16 is far slower than fp32, and our default is fp32."""
    ask = (
        "from shiftkit.engine.device import *;"
        f"print(choose_precision('auto', choose_device({options.device!r})))"
    )
    return list(ROWS) if "bf16" in python("-c", ask).output else ["plain", "ours", "fast"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `shiftkit run`."
    )
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:3])
    parser.add_argument(
        "--rows", nargs="+", choices=ROWS, help="by default, those that suit DEVICE"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, help="for every row; by default, the papers'")
    parser.add_argument("--source-epochs", type=int, default=5, help="for SHOT's source model")
    parser.add_argument("--workers", type=int, help="for the plain loops; by default, the peers'")
    parser.add_argument("--untrained", action="store_true", help="random weights: times only")
    parser.add_argument("--work", type=Path, help="keeps source models and photos for next time")
    options, extra = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.extra, options.work = extra, options.work or Path(scratch)
        options.work.mkdir(exist_ok=True)
        options.data, options.rows = options.data.resolve(), options.rows or usual_rows(options)
        compare(options)


if __name__ == "__main__":
    main()
