"""LDAuCID over two later domains, against the source's model and without what retains."""

from statistics import mean

from harness import main, without

LOSSES = "stages.adapt.losses"
NO_MEMORY = without(
    *("parts.buffer", "streams.buffer", "stages.consolidate.fit.buffer"),
    *(f"{LOSSES}.replay", f"{LOSSES}.anchor"),
)
NO_REHEARSAL = NO_MEMORY | without(f"{LOSSES}.pseudo")
# With no mixture either, no loss is left, so information maximisation takes the alignment's place.
NEITHER = NO_REHEARSAL | without(
    *("parts.classes", "streams.classes", "stages.consolidate", f"{LOSSES}.align"),
    *("parts.predicted", "streams.target.labels"),
)
ROWS = {
    "ldaucid": {},
    "alignment-alone": NO_REHEARSAL,
    "no-memory-no-gmm": NEITHER
    | {f"{LOSSES}.{use}": {"use": use, "on": "target"} for use in ("entropy", "diversity")},
}


def cases(data):
    digits, office = data / "digits", data / "office31"
    turned = {"use": "rotated-digits", "images": digits / "mnist/test", "degrees": 25}
    photos = {
        "recipe": "ldaucid",
        "source": office / "amazon",
        "target": [office / "webcam", office / "dslr"],
    }
    return {
        "digits": {
            "recipe": "ldaucid-digits",
            "source": digits / "usps/train",
            "target": [digits / "mnist/train", turned],
        },
        "office31": {
            **photos,
            "backbone": "resnet18.tv_in1k",
            "image_size": 128,
            "set": {"precision": "fp32"},
        },
        "office31-full": photos,
    }


def measure(metrics):
    summary = metrics["continual"]
    return {
        "source only": 100 * mean(summary["matrix"][0]),
        "final mean": 100 * summary["final_mean"],
        "forgetting": 100 * summary["forgetting"],
        "kB kept": summary["memory_bytes"] / 1000,
    }


if __name__ == "__main__":
    main(__doc__, cases, ROWS, measure)
