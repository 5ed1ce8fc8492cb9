"""DualPrompt on CIFAR-100 in ten tasks, with one prompt at a time, and against its baselines."""

from harness import SMALL_VIT, UNAUGMENTED, continual, main, row, without

NO_EXPERT = without(
    *("model.prompts.expert", "model.router", "stages.task.losses.match"),
    *("stages.task.train.expert", "stages.task.train.router"),
)
SHORT = UNAUGMENTED | {"stages.task.epochs": 3}
AS_TOKENS = {f"model.prompts.{name}.form": "tokens" for name in ("general", "expert")}
JOINT = {"data.tasks": False}
ROWS = {
    "dualprompt": row("dualprompt", SHORT),
    "g-only": row("dualprompt", SHORT | NO_EXPERT),
    "e-only": row(
        "dualprompt", SHORT | without("model.prompts.general", "stages.task.train.general")
    ),
    "as-tokens": row("dualprompt", SHORT | AS_TOKENS),
    "k-means-router": row("dualprompt-k-means", SHORT),
    "batch-vote": row("dualprompt", SHORT | {"model.router.batch_vote": 24}),
    "l2p": row("l2p", SHORT),
    "sequential": row("sequential", SHORT),
    "replay": row("replay", SHORT | without("streams.buffer") | {"parts.buffer.size": 200}),
    "slca": row("slca", SHORT | {"stages.task.batch_size": 24}),
    "joint": row("joint", SHORT | JOINT),
    "class-means": row("class-means", {}),
    "ranpac": row("ranpac", {"model.head.width": 2000}),
}


def cases(data):
    return {
        "cifar100": SMALL_VIT
        | {
            "source": data / "cifar100/train",
            "test": data / "cifar100/test",
            "set": {"data.tasks": 10, "data.holdout": 0, "data.crop": 1},
        }
    }


if __name__ == "__main__":
    main(__doc__, cases, ROWS, continual)
