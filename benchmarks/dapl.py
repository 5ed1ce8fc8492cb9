"""DAPL on Office-31, in both forms, against zero-shot CLIP."""

from itertools import permutations

from harness import accuracies, main, row, without

SHORT = without("parts.crop", "parts.flip", "streams.source", "streams.target.through") | {
    "stages.adapt.steps": 200,
    "stages.adapt.train.context": 1e-3,
    "parts.teacher.threshold": 0.8,
}
ROWS = {
    "zero-shot": row("zero-shot"),
    "dapl": row("dapl", small=SHORT),
    "dapl-paper": row("dapl-paper", small=SHORT),
}


def cases(data):
    pairs = {
        f"{source}-{target}": {
            "source": data / "office31" / source,
            "target": data / "office31" / target,
        }
        for source, target in permutations(("amazon", "dslr", "webcam"), 2)
    }
    small = {name: pair | {"backbone": "ViT-B-32.openai"} for name, pair in pairs.items()}
    return small | {f"{name}-full": pair for name, pair in pairs.items()}


if __name__ == "__main__":
    main(__doc__, cases, ROWS, lambda metrics: {"accuracy": accuracies(metrics, "target")[0]})
