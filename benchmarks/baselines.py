"""The unsupervised baselines and SHOT, on one small network with the same augmentation."""

from harness import accuracies, main, row

DIGITS = {"parts.augment": {"use": "shift-rotate"}, "model.neck": {"width": 256, "dropout": 0.5}}
RATES = dict.fromkeys(("backbone", "neck", "head"), 1e-2)
# With the source at hand, a step has 32 images from each domain.
WITH_SOURCE = {"stages.adapt": {"steps": 3000, "batch_size": 32, "train": RATES}}
NO_ALIGNMENT = {"stages.adapt.losses.align.weight": 0}
SOURCE_STAGE = {"stages.source": {"epochs": 15, "train": RATES}}
PLAIN_TARGET = {"streams.target.through": False, "stages.adapt.epochs": 10}


ROWS = {
    "no-alignment": row("coral", WITH_SOURCE | NO_ALIGNMENT),
    **{name: row(name, WITH_SOURCE) for name in ("dann", "coral", "mcc", "dann-mcc")},
    **{name: row(name, SOURCE_STAGE) for name in ("source-only", "adabn", "tent")},
    "aad": row("aad", SOURCE_STAGE | PLAIN_TARGET | {"stages.adapt.train": RATES}),
    "shot": row("shot", SOURCE_STAGE | PLAIN_TARGET | {"stages.adapt.train.backbone": 1e-2}),
}


def cases(data):
    return {
        "usps-mnist": {
            "source": data / "digits/usps/train",
            "target": data / "digits/mnist/train",
            "backbone": "lenet",
            "set": DIGITS,
        }
    }


if __name__ == "__main__":
    main(__doc__, cases, ROWS, lambda metrics: {"accuracy": accuracies(metrics, "target")[0]})
