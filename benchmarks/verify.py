"""How often `verify`'s interval holds the true gain, and how many labels it saves.

The labeller is simulated with the true labels. As a user would, it takes the second round whenever
the first is unclear. Models and their predictions are kept in --cache.
"""

import argparse
from pathlib import Path

import numpy as np

import shiftkit
from shiftkit_verify.sample import GRAVE_LOSS, LEAST_GRAVE_IMAGES, ROUNDS, draw
from shiftkit_verify.verdict import BLANK, judge

# The recipes that train and adapt, their epochs, and the backbone.
DIGITS = (("source-only-digits", "shot-digits"), (3, 3), {})
PHOTOS = (("source-only", "shot"), (6, 2), {"backbone": "resnet18.tv_in1k", "image_size": 64})
# The settings, the source, the target and the folder that is verified.
SHIFTS = {
    "mnist-usps": (DIGITS, "digits/mnist/train", "digits/usps/train", "digits/usps/train"),
    "usps-mnist": (DIGITS, "digits/usps/train", "digits/mnist/train", "digits/mnist/test"),
    "webcam-amazon": (PHOTOS, "office31/webcam", "office31/amazon", "office31/amazon"),
}
# Images, then how many of them are gained, lost, and wrong in two ways.
EXTREMES = {
    "a tie": (10_000, 500, 500, 0),
    "a tie among mostly wrong answers": (10_000, 50, 50, 900),
    "barely better": (10_000, 530, 470, 0),
    "a few losses": (10_000, 930, 70, 0),
    "a few gains, nothing lost": (10_000, 70, 0, 930),
    "just over one round": (500, 30, 25, 5),
    "just over two rounds": (500, 70, 70, 20),
    "a tie in a large folder": (100_000, 5_000, 5_000, 5_000),
}


def real_pairs(data, folder):
    """Each pair's old classes, new classes, old confidence and true classes."""
    for shift, (settings, source, target, verified) in SHIFTS.items():
        file = folder / f"{shift}.npz"
        if not file.exists():
            paths = (data / source, data / target, data / verified)
            np.savez(file, **predictions(settings, *paths, folder / shift))
        saved = dict(np.load(file))
        truth = saved["truth"]
        place = np.array([(truth[:row] == each).sum() for row, each in enumerate(truth)])
        size = np.bincount(truth)[truth]
        mixes = {
            "": place < size,
            ", long tail": place < size * 20.0 ** (-truth / truth.max()),
            ", 95/2/2/1": (truth < 4) & (place < size[truth == 0][0] * _shares(truth)),
        }
        for old, new in (("source", "adapted"), ("source", "reseeded"), ("adapted", "source")):
            if new not in saved:
                continue
            for mix, rows in mixes.items() if new == "adapted" else [("", mixes[""])]:
                before, after = saved[old][rows], saved[new][rows]
                pair = before.argmax(1), after.argmax(1), before.max(1), truth[rows]
                if (pair[0] != pair[1]).sum() > ROUNDS[0]:  # otherwise the answer is exact
                    yield f"{shift}, {old} to {new}{mix}", pair


def _shares(truth):
    return np.array([95, 2, 2, 1])[truth.clip(max=3)] / 95


def predictions(settings, source, target, verified, folder):
    (plain, adapting), (epochs, passes), options = settings

    def train(recipe, name, **changes):
        return shiftkit.run(recipe, out=folder / name, overwrite=True, progress=False, **changes)

    seeds = enumerate(("source", "reseeded") if settings is DIGITS else ("source",))
    short = {"stages.source.epochs": epochs}
    runs = {
        name: train(plain, name, source=source, seed=seed, set=short, **options)
        for seed, name in seeds
    }
    short = {"stages.adapt.epochs": passes}
    runs["adapted"] = train(
        adapting, "adapted", from_run=runs["source"].folder, target=target, set=short
    )
    answers = {name: run.predict(verified, progress=False) for name, run in runs.items()}
    first = answers["source"]
    truth = [first.classes.index(Path(path).parent.name) for path in first.paths]
    return {name: each.probabilities.numpy() for name, each in answers.items()} | {"truth": truth}


def synthetic_pairs():
    """Three classes, each as often true as the others, in each kind of dispute."""
    for name, (images, gained, lost, neither) in EXTREMES.items():
        truth = np.arange(images) % 3
        sizes = (gained, lost, neither, images - gained - lost - neither)
        old, new = ((truth + np.repeat(off, sizes)) % 3 for off in ([1, 0, 1, 0], [0, 1, 2, 0]))
        yield name, (old, new, np.ones(images), truth)
    # The new model mends 600 images of two common classes, and never finds the 20 of a third.
    truth = np.repeat([0, 1, 2, 0, 1], [300, 300, 20, 4690, 4690])
    old, new = truth.copy(), truth.copy()
    old[:600], new[600:620] = 1 - truth[:600], 0
    yield "a rare class is dropped", (old, new, np.ones(len(truth)), truth)


def simulate(old, new, confidence, truth, trials):
    classes = [str(number) for number in range(max(old.max(), new.max(), truth.max()) + 1)]
    net = (new == truth).sum() - (old == truth).sum()
    gain, random = 100 * net / len(truth), np.random.default_rng(0)
    firsts, lasts = [], []
    for _ in range(trials):
        sample, order = draw(classes, old, new, confidence, random)
        verdicts = []
        for asked in ROUNDS:
            labels = np.where(np.arange(len(order)) < asked, truth[order], BLANK)
            verdicts.append(judge(sample, labels))
            if verdicts[-1].verdict != "unclear":
                break
        firsts.append(verdicts[0])
        lasts.append(verdicts[-1])

    def share(verdicts, test):
        return f"{100 * np.mean([test(each) for each in verdicts]):.1f}"

    found, kept = (np.bincount(truth[each == truth], minlength=len(classes)) for each in (old, new))
    grave = found - kept >= np.maximum(GRAVE_LOSS * found, LEAST_GRAVE_IMAGES)
    width = np.mean([each.high - each.low for each in firsts])
    wrong = {"better": net <= 0, "worse": net >= 0, "unclear": False}
    return {
        "images": len(truth),
        "disputed": len(order),
        "gain": f"{gain:+.1f}",
        "covered, one round": share(firsts, lambda each: each.low <= gain <= each.high),
        "covered, up to two": share(lasts, lambda each: each.low <= gain <= each.high),
        "better": share(lasts, lambda each: each.verdict == "better"),
        "worse": share(lasts, lambda each: each.verdict == "worse"),
        "wrong sign": share(lasts, lambda each: wrong[each.verdict]),
        "classes truly lost": int(grave.sum()),
        "a class reported lost": share(lasts, lambda each: bool(each.lost_classes)),
        "labels": round(np.mean([each.labelled for each in lasts])),
        "width": f"{width:.1f}",
        "random labels for as many disputes": round(ROUNDS[0] * len(truth) / len(order)),
        "random labels for that width": random_labels(old, new, truth, width),
    }


def random_labels(old, new, truth, width):
    """The size of a plain random sample whose paired 95% interval is `width` points wide.

    It gets the normal interval with the true variance, which keeps nothing for a second round.
    """
    variance = np.var((new == truth).astype(int) - (old == truth), ddof=1)
    return round(1 / ((width / 100 / (2 * 1.96)) ** 2 / variance + 1 / len(truth)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="without it, the pairs are synthetic")
    parser.add_argument("--cache", type=Path, default=Path("runs/verify"))
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    pairs = real_pairs(arguments.data, arguments.cache) if arguments.data else synthetic_pairs()
    for name, pair in pairs:
        cells = (f"{key} {value}" for key, value in simulate(*pair, arguments.trials).items())
        print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
