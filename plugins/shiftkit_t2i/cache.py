"""Keeping what a frozen network made of a row, so that later epochs need not ask again."""

import hashlib
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor


class RowCache:
    """Holds values in main memory until its budget is spent, and computes the rest each time."""

    def __init__(self, gigabytes: float) -> None:
        self.room = gigabytes * 2**30
        self.entries: dict[Hashable, tuple[bytes, Tensor]] = {}

    def of_texts(self, texts: Sequence[str], compute: Callable[[list[str]], Tensor]) -> Tensor:
        return self._get(texts, [b""] * len(texts), lambda at: compute([texts[i] for i in at]))

    def of_images(
        self, index: Tensor, images: Tensor, compute: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """An entry holds only for the pixels that it was made from, which augmentation changes."""
        digests = [hashlib.sha256(each).digest() for each in images.contiguous().numpy(force=True)]
        return self._get(index.tolist(), digests, lambda at: compute(images[at]))

    def _get(
        self,
        keys: Sequence[Hashable],
        digests: Sequence[bytes],
        compute: Callable[[list[int]], Tensor],
    ) -> Tensor:
        wanted = list(zip(keys, digests, strict=True))
        found = {
            (key, digest): self.entries[key][1]
            for key, digest in wanted
            if key in self.entries and self.entries[key][0] == digest
        }
        if missing := {each: at for at, each in enumerate(wanted) if each not in found}:
            with torch.no_grad():
                computed = compute([*missing.values()]).cpu()
            for (key, digest), value in zip(missing, computed, strict=True):
                found[key, digest] = value
                self._keep(key, digest, value)
        return torch.stack([found[each] for each in wanted])

    def _keep(self, key: Hashable, digest: bytes, value: Tensor) -> None:
        if key not in self.entries:
            if value.nbytes > self.room:
                return
            self.room -= value.nbytes
        self.entries[key] = digest, value.clone()
