"""S-Prompts on PACS's four domains in turn, against one prompt that they all share."""

from harness import SMALL_VIT, UNAUGMENTED, continual, main, row, without

PACS = ("art_painting", "cartoon", "photo", "sketch")
SHORT = UNAUGMENTED | {"stages.domain": {"epochs": 2, "batch_size": 32}}
SHARED = without("model.router", "stages.domain.fit") | {
    "model.head.use": "linear",
    "model.prompts.image.shared": True,
}
ROWS = {
    "s-iprompts": row("s-iprompts", SHORT),
    "shared-prompt": row("s-iprompts", SHORT | SHARED),
    "keys-router": row("s-iprompts", SHORT | {"model.router.use": "keys"}),
    "s-liprompts": row("s-liprompts", SHORT, backbone="ViT-B-32.openai"),
}


def cases(data):
    sources = [data / "pacs" / domain for domain in PACS]
    return {"pacs": SMALL_VIT | {"source": sources, "set": {"data.holdout": 0.2, "data.crop": 1}}}


if __name__ == "__main__":
    main(__doc__, cases, ROWS, continual)
