"""Files of tensors with plain facts beside them, written whole or not at all."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from shiftkit.errors import ShiftkitError
from shiftkit.runs.folder import replacing


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    with replacing(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode
        try:
            save_file(dict(tensors), draft, metadata)
        except SafetensorError as error:
            raise ShiftkitError(f"{path} cannot be written ({error}). Free some space.") from None
        draft.chmod(usual_mode)  # safetensors makes it private to its owner


def under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}


@dataclass
class Snapshot:
    """State to carry on from: tensors in named groups, and `facts` that JSON can hold."""

    facts: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def put(self, group: str, tensors: Mapping[str, Tensor]) -> None:
        for key, tensor in tensors.items():
            plain = tensor.detach().to("cpu", memory_format=torch.contiguous_format)
            self.tensors[f"{group}:{key}"] = plain.contiguous()

    def group(self, name: str) -> dict[str, Tensor]:
        return under(f"{name}:", self.tensors)

    def write(self, path: Path) -> None:
        write_tensors(path, self.tensors, {"facts": json.dumps(self.facts)})

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
                return cls(json.loads(file.metadata()["facts"]), tensors)
        except SafetensorError as error:
            raise ShiftkitError(f"{path} is damaged ({error}). Delete it.") from None
