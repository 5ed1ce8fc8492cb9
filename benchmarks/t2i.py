"""T2I-Adapter on digits: whether images follow their conditions, and whether they teach a target.

One run of `t2i-sampler` answers both. Its source is half of a set's training images, and its target
the other half inverted. The test images give held-out conditions, the score, and a judge
that training never meets.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from harness import accuracies
from PIL import Image
from sklearn.svm import SVC

import shiftkit
from shiftkit.parts import read_images
from shiftkit_t2i.conditions import sketch

SIDE, CONDITIONS = 16, 200
ROWS = {
    "cubic": {},
    "uniform": {"stages.adapter.losses.denoise.timesteps": "uniform"},
}


def read(folder, random=None):
    """Grey pixels [N, SIDE, SIDE] and their labels, shuffled if `random` is given."""
    images, labels = zip(*read_images(str(folder)), strict=True)
    small = [image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image in images]
    order = slice(None) if random is None else random.permutation(len(images))
    return np.stack(small)[order], np.array(labels)[order]


def write(folder, pixels, labels=None):
    for number, image in enumerate(pixels):
        own = folder if labels is None else folder / labels[number]
        own.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(own / f"{number:05}.png")
    return folder


def edges(pixels):
    threshold = shiftkit.check("t2i-sampler").recipe.parts["condition"].threshold
    return sketch(torch.from_numpy(pixels)[:, None] / 255, threshold)[:, 0].numpy() > 0


def f1(found, wanted):
    return 2 * (found & wanted).sum() / (found.sum() + wanted.sum())


class Case:
    def __init__(self, digits, folder):
        random = np.random.default_rng(0)
        (train, labels), (test, answers) = (read(digits / s, random) for s in ("train", "test"))
        half, restyled, self.folder = len(train) // 2, 255 - test, folder
        self.sets = {
            "source": write(folder / "source", train[:half], labels[:half]),
            "target": write(folder / "target", 255 - train[half:]),
            "test": write(folder / "test", restyled, answers),
        }
        self.edge_sets = {
            "source": write(
                folder / "source-edges", 255 * edges(train[:half]).astype(np.uint8), labels
            ),
            "test": write(folder / "test-edges", 255 * edges(restyled).astype(np.uint8), answers),
        }
        self.conditions, self.classes = test[:CONDITIONS], answers[:CONDITIONS]
        write(folder / "conditions", self.conditions)
        write(folder / "shuffled", np.roll(self.conditions, 1, 0))
        flat = restyled.reshape(len(test), -1) / 255
        self.judge = SVC(C=10).fit(flat[CONDITIONS:], answers[CONDITIONS:])
        self.real = restyled[:CONDITIONS]

    def judged(self, name, pixels):
        classes = self.judge.predict(pixels.reshape(len(pixels), -1) / 255)
        return {
            f"class kept, {name}": 100 * (classes == self.classes).mean(),
            f"edge F1, {name}": f1(edges(pixels), edges(self.conditions)),
        }

    def measure(self, changes, seed, device, out):
        common = {"image_size": SIDE, "seed": seed, "device": device, "progress": False}
        started = time.process_time()
        run = shiftkit.run("t2i-sampler", **self.sets, **common, set=changes, out=out / "sampler")
        results = {"CPU seconds": time.process_time() - started} | self.judged("real", self.real)
        # The three arms start from the same noise.
        for arm, conditions, weight in (
            ("adapter", "conditions", 1),
            ("no adapter", "conditions", 0),
            ("shuffled", "shuffled", 1),
        ):
            shiftkit.generate(
                run.folder,
                self.folder / conditions,
                out=out / arm,
                weights=[weight],
                steps=20,
                seed=seed * CONDITIONS,
                device=device,
                progress=False,
            )
            results |= self.judged(arm, read(out / arm)[0])
        # Edges are scored where they were learnt, so this classifier needs no adaptation.
        on_edges = shiftkit.run("source-only-digits", **self.edge_sets, **common, out=out / "edges")
        return results | {
            "source only": accuracies(run.metrics, "test", "before")[0],
            "source and generated": accuracies(run.metrics, "test")[0],
            "edges only": accuracies(on_edges.metrics, "test")[0],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("--digits", choices=("mnist", "usps"), default="mnist")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["cubic"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs and their images")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        case = Case(arguments.data / "digits" / arguments.digits, Path(scratch))
        for row in arguments.rows:
            results = []
            for seed in arguments.seeds:
                out = Path(arguments.keep or scratch, f"{row}-{seed}")
                results.append(case.measure(ROWS[row], seed, arguments.device, out))
                print(row, f"seed {seed}", json.dumps(results[-1]), flush=True)
            for column in results[0]:
                values = [each[column] for each in results]
                spread = ", ".join(f"{value:.3g}" for value in values)
                print(row, column, f"{mean(values):.4g} ({spread})", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
