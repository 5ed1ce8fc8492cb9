"""Three sites in turn, and twelve refreshes of one, with the models and images of `safe.py`."""

import argparse
import random
import tempfile
from pathlib import Path

from safe_cases import Case, Material, write_list

import shiftkit

# A source model, images like its own, and the sites.
CASES = {
    "digits": ("usps", "usps-test", ["mnist", "handwritten", "turned-mnist"]),
    "photos": ("art", "art", ["sketch", "photo", "cartoon"]),
}
# A month's images are not always many, or even.
REFRESHES = ["plain", "64-images", "long-tail", "half-absent"] * 3


def accuracy(run, held_out, folder):
    images = write_list(folder / "held-out.csv", held_out)
    return 100 * run.evaluate(images, progress=False).accuracy


def adapted(run, images, site, seed, folder):
    target, out = write_list(folder / "target.csv", images), folder / "run"
    return shiftkit.adapt(
        run, target, site=site, out=out, overwrite=True, seed=seed, progress=False
    )


def in_turn(material, case, seed, folder):
    source, own, sites = CASES[case]
    drawn = {name: material.draw(Case(source, name, "plain"), seed) for name in (own, *sites)}
    run = material.load(source)
    for turn in (None, *sites):
        run = adapted(run, drawn[turn][0], turn, seed, folder) if turn else run
        cells = (f"{name} {accuracy(run, drawn[name][1], folder):.1f}" for name in drawn)
        print(case, f"seed {seed}", f"after {turn or 'training'}", *cells, sep=" | ", flush=True)


def refreshed(material, case, seed, folder):
    source, _, (site, *_) = CASES[case]
    first, held_out, _ = material.draw(Case(source, site, "plain"), seed)
    hidden, run = {path for paths in held_out.values() for path in paths}, material.load(source)
    history, months = [accuracy(run, held_out, folder)], random.Random(seed)
    drawn = (material.draw(Case(source, site, mix), months.random())[0] for mix in REFRESHES)
    for images in (first, *drawn):
        images = {name: [p for p in paths if p not in hidden] for name, paths in images.items()}
        run = adapted(run, images, site, seed, folder)
        history.append(accuracy(run, held_out, folder))
    print(
        case, f"seed {seed}", f"{site} refreshed", *(f"{each:.1f}" for each in history), sep=" | "
    )


def main():
    rows = {"in-turn": in_turn, "refreshed": refreshed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("work", type=Path, help="keeps the source models")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    material = Material(arguments.data.resolve(), arguments.work.resolve())
    for seed in arguments.seeds:
        for case in arguments.cases:
            for row in arguments.rows:
                with tempfile.TemporaryDirectory() as folder:
                    rows[row](material, case, seed, Path(folder))


if __name__ == "__main__":
    main()
