"""EBTSA's Langevin steps against none, on the same weights, with the energy along the chain."""

import tomllib
from statistics import mean

from harness import main, without

import shiftkit

PACS = ("art_painting", "cartoon", "photo", "sketch")
# What two cores manage: a frozen backbone that sees each image once, under a narrow neck.
SMALL = without("parts.crop", "parts.flip", "parts.colour") | {
    "precision": "fp32",
    "model.neck": {"use": "bottleneck", "width": 128},
    "parts.langevin.steps": 10,
    "streams": {"own": {"through": False}, "others": {"through": False}},
    "stages.source": {
        "steps": 1500,
        "batch_size": 64,
        "train": {"backbone": False, "neck": 1e-3, "head": 1e-3, "langevin": 1e-3},
    },
}


def cases(data):
    def turned(images, degrees):
        folder = data / "digits/mnist" / images
        return {"use": "rotated-digits", "images": folder, "degrees": degrees}

    rotated = {
        "recipe": "ebtsa-digits",
        "source": [turned("train", degrees) for degrees in (15, 30, 45, 60, 75)],
        "target": [turned("test", degrees) for degrees in (0, 90)],
    }
    pacs = {
        left_out: {
            "recipe": "ebtsa",
            "source": [data / "pacs" / domain for domain in PACS if domain != left_out],
            "target": data / "pacs" / left_out,
        }
        for left_out in PACS
    }
    small, full = {"image_size": 128, "set": SMALL}, {"set": {"stages.source.steps": 2100}}
    return {
        "rotated-mnist": rotated,
        **{name: case | small for name, case in pacs.items()},
        **{f"{name}-full": case | full for name, case in pacs.items()},
    }


def with_checkpoints(case):
    """The same training in 15 stages, since a run is scored after each."""
    recipe = shiftkit.check(**case).recipe
    whole = tomllib.loads(recipe.to_toml())["stages"]["source"]
    piece = whole | {"steps": whole["steps"] // 15}
    drops = [{"schedule": {"use": "drop", "after": 1 if n < 9 else 0}} for n in range(15)]
    stages = {f"stages.piece-{n}": piece | drop for n, drop in enumerate(drops)}
    return {"set": {"stages.source": False} | stages}


def on_targets(sets):
    targets = [each for name, each in sets.items() if name.startswith("target")]
    notes = [each["statistics"] for each in targets]
    return {
        "zero steps": 100 * mean(each["unrefined"]["accuracy"] for each in targets),
        "refined": 100 * mean(each["accuracy"] for each in targets),
        "energy before": mean(each["langevin.energy_before"] for each in notes),
        "energy after": mean(each["langevin.energy_after"] for each in notes),
    }


def measure(metrics):
    *earlier, final = (on_targets(stage["sets"]) for stage in metrics["stages"])
    if not earlier:
        return final
    # An oracle: the target's labels choose the checkpoint, as in the authors' code.
    best = max([*earlier, final], key=lambda each: each["refined"])
    return final | {f"oracle's {name}": best[name] for name in ("zero steps", "refined")}


if __name__ == "__main__":
    main(__doc__, cases, {"ebtsa": {}, "checkpoints": with_checkpoints}, measure)
