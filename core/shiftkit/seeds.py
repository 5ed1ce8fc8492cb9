"""Randomness that depends on where a run stands, and not on what it has drawn before."""

import hashlib

import torch


def derive(*place: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(place).encode()).digest()[:7])


def generator(*place: object) -> torch.Generator:
    return torch.Generator().manual_seed(derive(*place))


def reseed(*place: object) -> None:
    """Seeds torch's own generators, from which dropout and the parts draw."""
    torch.manual_seed(derive(*place))
