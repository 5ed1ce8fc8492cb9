"""DAPL on Office-31, in both forms, against zero-shot CLIP."""

from harness import accuracies, main, row, without

SHORT = without("parts.crop", "parts.flip", "streams.source", "streams.target.through") | {
    "stages.adapt.steps": 200,
    "parts.teacher.threshold": 0.8,
}
ROWS = {
    "zero-shot": row("zero-shot", {}),
    "dapl": row("dapl", SHORT),
    "dapl-paper": row("dapl-paper", SHORT),
}


def cases(data):
    return {
        f"{source}-{target}": {
            "source": data / "office31" / source,
            "target": data / "office31" / target,
            "backbone": "ViT-B-32.openai",
        }
        for source, target in (("dslr", "webcam"), ("amazon", "dslr"), ("webcam", "amazon"))
    }


if __name__ == "__main__":
    main(__doc__, cases, ROWS, lambda metrics: {"accuracy": accuracies(metrics, "target")[0]})
