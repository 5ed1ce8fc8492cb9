"""Models in diffusers' format, from a folder or the Hugging Face hub."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from diffusers import T2IAdapter
from huggingface_hub import snapshot_download

from shiftkit import ShiftkitError

WEIGHTS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")


def fetch(name: str, files: Sequence[str]) -> Path:
    if os.path.isdir(name):
        return Path(name)
    if os.path.exists(name) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise ShiftkitError(
            f"{name} is neither a folder nor a hub id. Give a folder that diffusers' "
            "`save_pretrained` wrote, or an id such as OWNER/MODEL."
        )
    try:
        return Path(snapshot_download(name, allow_patterns=list(files)))
    except Exception as error:  # the hub's, the network's or the disk's
        raise ShiftkitError(
            f"there is no folder {name}, and it cannot be fetched from the Hugging Face hub "
            f"({_first_line(error)}). Check the name, or give a folder with a copy."
        ) from error


@contextmanager
def loading(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise ShiftkitError(
            f"{name} cannot be read as {what} ({_first_line(error)}). Give one in the format "
            "of diffusers' `save_pretrained`."
        ) from error


def weights_file(folder: Path) -> Path:
    for file in (folder / name for name in WEIGHTS):
        if file.is_file():
            return file
    raise FileNotFoundError(f"there is no {folder / WEIGHTS[0]}")


def load_adapter(name: str) -> T2IAdapter:
    """diffusers reads a `.bin` file as tensors only, so it runs no code."""
    folder = fetch(name, ("config.json", *WEIGHTS))
    with loading(name, "a T2I-Adapter"):
        if (kind := T2IAdapter.load_config(folder).get("_class_name")) != "T2IAdapter":
            raise ValueError(f"it is a {kind}")
        safetensors = weights_file(folder).suffix == ".safetensors"
        network, found = T2IAdapter.from_pretrained(
            folder, use_safetensors=safetensors, low_cpu_mem_usage=False, output_loading_info=True
        )
        if found["missing_keys"]:  # diffusers would leave them random
            raise ValueError(f"it lacks {min(found['missing_keys'])}")
    return network


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
