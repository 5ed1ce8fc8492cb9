"""What `--fast` costs in accuracy and saves in CPU time, beside the same recipe without it."""

import argparse
import tempfile
import time
from pathlib import Path

from harness import SMALL_VIT
from processes import print_row

import shiftkit

ROWS = {
    "exact": {},
    "fast": {"fast": True},
    "half-the-tokens": {"fast": True, "stages.task.drop_tokens": 0.5},  # DualPrompt only
}


def listed(folder, work, classes=slice(None), each=None):
    """A list of the first images of some of a folder's classes."""
    files = [f for c in sorted(folder.iterdir())[classes] for f in sorted(c.iterdir())[:each]]
    path = work / f"{folder.name}-{files[0].parent.name}-{len(files)}.csv"
    path.write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
    return path


def shot(data, work, source, target, each, size):
    """From one source model, on at most `each` images of a class."""
    source, target = (listed(data / domain, work, each=each) for domain in (source, target))
    run = work / f"{source.stem}-{size}"
    changes = {"stages.source.epochs": 5, "stages.source.keep_best": 0, "data.holdout": 0}
    small = {"backbone": "resnet18.tv_in1k", "image_size": size, "set": changes}
    if not (run / "metrics.json").exists():
        shiftkit.run("source-only", source=source, out=run, overwrite=True, progress=False, **small)
    return {"recipe": "shot", "from_run": run, "target": target}


def dualprompt(data, work, classes, tasks, each):
    source = listed(data / "cifar100/train", work, classes, each)
    test = listed(data / "cifar100/test", work, classes)
    changes = {"data.tasks": tasks, "data.holdout": 0, "data.crop": 1}
    return {"recipe": "dualprompt", "source": source, "test": test, "set": changes, **SMALL_VIT}


CASES = {
    "amazon-dslr": (shot, "office31/amazon", "office31/dslr", 20, 64),
    "amazon-webcam": (shot, "office31/amazon", "office31/webcam", 20, 64),
    "webcam-amazon": (shot, "office31/webcam", "office31/amazon", 20, 64),
    "photo-cartoon": (shot, "pacs/photo", "pacs/cartoon", 70, 64),
    "photo-art": (shot, "pacs/photo", "pacs/art_painting", 70, 64),
    "cifar-first": (dualprompt, slice(30), 3, 24),
    "cifar-last": (dualprompt, slice(50, 100), 5, 24),
    # These take hours on two cores.
    "amazon-webcam-full": (shot, "office31/amazon", "office31/webcam", None, 224),
    "webcam-amazon-full": (shot, "office31/webcam", "office31/amazon", None, 224),
    "photo-sketch-full": (shot, "pacs/photo", "pacs/sketch", None, 112),
    "cifar-full": (dualprompt, slice(100), 10, None),
}


def measure(arguments, changes, seed):
    """Accuracy before (for SHOT) and after, and the CPU seconds of the whole call."""
    arguments = arguments | {"set": arguments.get("set", {}) | changes}
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        metrics = shiftkit.run(**arguments, seed=seed, out=out, progress=False).metrics
        seconds = time.process_time() - started
    scores = (
        [each["accuracy"] for each in metrics.get(k, {}).values()] for k in ("before", "after")
    )
    return *(f"{100 * sum(each) / len(each):.1f}" if each else "" for each in scores), round(
        seconds
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    small = [name for name in CASES if not name.endswith("-full")]
    parser.add_argument("--cases", nargs="+", choices=CASES, default=small)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["exact", "fast"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--work", type=Path, help="keeps source models for next time")
    options = parser.parse_args()
    print_row("Case", "Row", "Seed", "Before", "After", "CPU, s", header=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(exist_ok=True)
        for name in options.cases:
            prepare, *details = CASES[name]
            arguments = prepare(options.data.resolve(), work, *details)
            for row in options.rows:
                for seed in options.seeds:
                    print_row(name, row, seed, *measure(arguments, ROWS[row], seed))


if __name__ == "__main__":
    main()
