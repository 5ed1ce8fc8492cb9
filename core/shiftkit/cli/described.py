"""The options that describe a model. A command gets them by taking `**described`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from shiftkit.importing.description import flag

# For each key of `Description`: its type on the command line, its placeholder and its help.
OPTIONS: dict[str, tuple[Any, str, str]] = {
    "arch": (str, "NAME", "A checkpoint's network: resnet50, or timm: or torchvision: before it."),
    "classes": (str, "FILE", "Its class names, one on each line, in the order of its outputs."),
    "image_size": (str, "N|HxW", "The size of its input."),
    "resize_to": (int, "N", "The size that images are resized to before the centre is cropped."),
    "resize": (str, "crop|squash", "Keep an image's proportions, or its whole frame."),
    "interpolation": (str, "NAME", "bilinear, bicubic, nearest, lanczos or box."),
    "mean": (str, "R,G,B", "Taken from pixels that run from 0 to 1."),
    "std": (str, "R,G,B", "What they are then divided by."),
    "arch_options": (list[str], "KEY=VALUE", "An argument that the network was built with."),
    "key": (str, "NAME", "Which weights to read, if the checkpoint holds several sets."),
    "expect": (str, "FILE.csv", "Your own pipeline's predictions, which the model must match."),
}


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with an option for each key of its `**described` if it has that parameter."""
    own = dict(inspect.signature(command).parameters)
    last = own.pop("described", None)
    if last is None or last.kind is not last.VAR_KEYWORD:
        return command
    options = [
        inspect.Parameter(
            name,
            last.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, Option(flag(name), metavar=metavar, help=text)],
        )
        for name, (kind, metavar, text) in OPTIONS.items()
    ]

    @wraps(command)
    def described(**arguments: Any) -> None:
        command(**{key: each for key, each in arguments.items() if key in own or each is not None})

    described.__signature__ = inspect.Signature([*own.values(), *options])  # type: ignore[attr-defined]
    return described
