"""S-Prompts on PACS's four domains in turn, against one prompt that they all share."""

from harness import SMALL_VIT, UNAUGMENTED, continual, main, row, without

PACS = ("art_painting", "cartoon", "photo", "sketch")
SHARED = without("model.router", "stages.domain.fit") | {
    "model.head.use": "linear",
    "model.prompts.image.shared": True,
}


def on_clip(case):
    """With as many epochs as the other rows."""
    if "backbone" in case:
        return {"recipe": "s-liprompts", "backbone": "ViT-B-32.openai"}
    return {"recipe": "s-liprompts", "set": {"stages.domain.epochs": 10}}


ROWS = {
    "s-iprompts": row("s-iprompts"),
    "shared-prompt": row("s-iprompts", SHARED),
    "keys-router": row("s-iprompts", {"model.router.use": "keys"}),
    "s-liprompts": on_clip,
}


def cases(data):
    images = {"source": [data / "pacs" / domain for domain in PACS]}
    held_out = {"data.holdout": 0.2, "data.crop": 1}
    short = UNAUGMENTED | {"stages.domain": {"epochs": 2, "batch_size": 32}}
    return {
        "pacs": images | SMALL_VIT | {"set": held_out | short},
        "pacs-full": images | {"set": held_out},
    }


if __name__ == "__main__":
    main(__doc__, cases, ROWS, continual)
