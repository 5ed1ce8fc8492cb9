"""How one epoch's time and a process's memory grow from 10,000 to 100,000 small images."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from processes import print_row, settings, shiftkit

RECIPES = ("shot-digits", "safe", "aad", "predict")


def write_images(mnist, folder, count):
    """Class folders of MNIST's images, shifted so that they differ."""
    files = sorted(mnist.glob("*/*"))
    for number in range(count):
        shift, file = number // len(files), files[number % len(files)]
        pixels = np.roll(Image.open(file), (shift % 4, shift // 4), (0, 1))
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / file.parent.name / f"{number}.png", compress_level=1)
    return folder


def measure(name, source, images, out):
    """The process's cost, and the seconds of its stages, each cut to one epoch."""
    if name == "predict":
        return shiftkit("predict", source, images, "--out", f"{out}.csv"), None
    stages = ("adapt", "balance") if name == "safe" else ("adapt",)
    changes = settings({f"stages.{stage}.epochs": 1 for stage in stages})
    cost = shiftkit("run", name, "--from", source, "--target", images, "--out", out, *changes)
    records = json.loads((out / "metrics.json").read_text())["stages"]
    return cost, sum(each["seconds"] for each in records if each["stage"] != "start")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--counts", nargs="+", type=int, default=[10_000, 100_000])
    options = parser.parse_args()
    print_row("Recipe", "Images", "Stages, s", "Process, s", "CPU, s", "Peak, MB", header=True)
    with tempfile.TemporaryDirectory() as scratch:
        work, digits = Path(scratch), options.data / "digits"
        source = ("source-only-digits", "--source", digits / "usps/test", "--out", work / "source")
        shiftkit("run", *source, *settings({"stages.source.epochs": 3}))
        for count in options.counts:
            images = write_images(digits / "mnist/train", work / str(count), count)
            for name in options.recipes:
                cost, stages = measure(name, work / "source", images, work / f"{name}-{count}")
                cells = (f"{each:.1f}" if each else "" for each in (stages, *cost[:2]))
                print_row(name, count, *cells, round(cost.megabytes))


if __name__ == "__main__":
    main()
