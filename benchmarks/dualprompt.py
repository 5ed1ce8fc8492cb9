"""DualPrompt on CIFAR-100 in ten tasks, with one prompt at a time, and against its baselines."""

from harness import SMALL_VIT, UNAUGMENTED, continual, main, row, without

NO_EXPERT = without(
    *("model.prompts.expert", "model.router", "stages.task.losses.match"),
    *("stages.task.train.expert", "stages.task.train.router"),
)
NO_GENERAL = without("model.prompts.general", "stages.task.train.general")
AS_TOKENS = {f"model.prompts.{name}.form": "tokens" for name in ("general", "expert")}
SHORT = UNAUGMENTED | {"stages.task.epochs": 3}
ROWS = {
    "dualprompt": row("dualprompt", small=SHORT),
    "g-only": row("dualprompt", NO_EXPERT, SHORT),
    "e-only": row("dualprompt", NO_GENERAL, SHORT),
    "as-tokens": row("dualprompt", AS_TOKENS, SHORT),
    "k-means-router": row("dualprompt-k-means", small=SHORT),
    "batch-vote": row("dualprompt", {"model.router.batch_vote": 24}, SHORT),
    "l2p": row("l2p", small=SHORT),
    "sequential": row("sequential", small=SHORT),
    # 2% of the images, as 1,000 are of all 50,000.
    "replay": row("replay", {"parts.buffer.size": 200}, SHORT | without("streams.buffer")),
    "slca": row("slca", small=SHORT | {"stages.task.batch_size": 24}),
    "joint": row("joint", without("data.tasks"), SHORT),
    "class-means": row("class-means"),
    "ranpac": row("ranpac", small={"model.head.width": 2000}),
}


def cases(data):
    full = {
        "source": data / "cifar100/train",
        "test": data / "cifar100/test",
        "set": {"data.tasks": 10, "data.holdout": 0, "data.crop": 1},
    }
    return {"cifar100": full | SMALL_VIT, "cifar100-full": full}


if __name__ == "__main__":
    main(__doc__, cases, ROWS, continual)
