"""ConDA between SHOT on the whole target and SHOT on its chunks, all with as many steps."""

from harness import accuracies, main, without

UNMIXED = without("parts.mixup", "streams.mixed.through") | {
    "stages.adapt.losses.pseudo.weight": 0.3
}
SHOT = UNMIXED | {"parts.buffer.size": 0}


def whole_target(case):
    steps = case["set"]["stages.adapt.steps"] * CHUNKS[case["recipe"]]
    return {"set": SHOT | {"data.chunk_size": False, "stages.adapt.steps": steps}}


CHUNKS = {"conda-digits": 53, "conda-office31": 13}
ROWS = {"whole-target-shot": whole_target, "conda": {}, "no-mixup": UNMIXED, "chunked-shot": SHOT}


def cases(data):
    by_steps = {"stages.adapt.epochs": False, "data.scored_chunks": 1}
    # The source's stage leaves the backbone alone, which two cores manage in seconds.
    quick_source = without("stages.source.train.backbone", "streams.source")
    office = {
        "recipe": "conda-office31",
        "source": data / "office31/amazon",
        "target": data / "office31/webcam",
    }
    return {
        "usps-mnist": {
            "recipe": "conda-digits",
            "source": data / "digits/usps/train",
            "target": data / "digits/mnist/train",
            "set": by_steps | {"stages.source.epochs": 15, "stages.adapt.steps": 15},
        },
        "amazon-webcam": {
            **office,
            "backbone": "resnet18.tv_in1k",
            "image_size": 96,
            "set": by_steps | quick_source | {"stages.source.epochs": 30, "stages.adapt.steps": 15},
        },
        "amazon-webcam-full": office | {"set": by_steps | {"stages.adapt.steps": 45}},
    }


def measure(metrics):
    return {
        "before": accuracies(metrics, "target", "before")[0],
        "after": accuracies(metrics, "target")[0],
        "source after": accuracies(metrics, "validation")[0],
    }


if __name__ == "__main__":
    main(__doc__, cases, ROWS, measure)
