"""3-shot APE, without each of its three schemes, and against its baselines."""

from harness import accuracies, main, without

LOSSES = "stages.adapt.losses"
ATTRACT = without(f"{LOSSES}.attract")
PERTURB = without(f"{LOSSES}.perturb", "parts.perturb", "streams.clean", "streams.perturbed")
EXPLORE = without(f"{LOSSES}.explore", "parts.confident", "streams.target.labels")
MINIMAX = {"use": "minimax-entropy", "on": "target", "weight": 0.1, "update": 2}
ROWS = {
    "source-and-shots": ATTRACT | PERTURB | EXPLORE | without("streams.target"),
    "ape": {},
    "no-attract": ATTRACT,
    "no-perturb": PERTURB,
    "no-explore": EXPLORE,
    "released-form": {f"{LOSSES}.perturb.form": "released"},
    "mme": ATTRACT | PERTURB | EXPLORE | {f"{LOSSES}.minimax": MINIMAX},
}


def cases(data):
    return {
        "usps-mnist": {
            "recipe": "ape-digits",
            "source": data / "digits/usps/train",
            "target": data / "digits/mnist/train",
            "set": {"data.shots": 3},
        },
        "webcam-amazon-full": {
            "recipe": "ape",
            "source": data / "office31/webcam",
            "target": data / "office31/amazon",
            "set": {"data.shots": 3, "stages.adapt.steps": 1500},
        },
    }


if __name__ == "__main__":
    main(__doc__, cases, ROWS, lambda metrics: {"accuracy": accuracies(metrics, "target")[0]})
