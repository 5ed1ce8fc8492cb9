"""Keeping what a frozen network made of a row, so that later epochs need not ask again."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from functools import partial

import torch
from torch import Tensor


class RowCache:
    """Holds values in main memory until its budget is spent, and computes the rest each time.

    Each row is computed alone. Its last bits would otherwise depend on which others were missing,
    and a resumed run would differ from an unbroken one.
    """

    def __init__(self, gigabytes: float) -> None:
        self.room = gigabytes * 2**30
        self.entries: dict[Hashable, tuple[bytes, Tensor]] = {}

    def of_texts(self, texts: Iterable[str], compute: Callable[[str], Tensor]) -> Tensor:
        return torch.cat([self._get(text, b"", partial(compute, text)) for text in texts])

    def of_images(
        self, index: Tensor, images: Tensor, compute: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """An entry holds only for the pixels that it was made from, which augmentation changes."""
        digests = [hashlib.sha256(each).digest() for each in images.contiguous().numpy(force=True)]
        rows = zip(index.tolist(), digests, images.split(1), strict=True)
        return torch.cat([self._get(n, digest, partial(compute, row)) for n, digest, row in rows])

    @torch.no_grad()
    def _get(self, key: Hashable, digest: bytes, compute: Callable[[], Tensor]) -> Tensor:
        known = self.entries.get(key)
        if known and known[0] == digest:
            return known[1]
        value = compute().cpu()
        if known or value.nbytes <= self.room:
            self.room -= 0 if known else value.nbytes
            self.entries[key] = digest, value
        return value
