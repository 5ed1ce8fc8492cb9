"""Randomness that depends on where a run stands, and not on what it has drawn before."""

import hashlib

import torch


def derive(*place: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(place).encode()).digest()[:7])


def generator(*place: object) -> torch.Generator:
    return torch.Generator().manual_seed(derive(*place))


def random_state(device: torch.device) -> dict[str, torch.Tensor]:
    on_gpu = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state()} | on_gpu


def set_random_state(state: dict[str, torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)


def reseed(*place: object) -> None:
    """Seeds torch's own generators, from which dropout and the parts draw."""
    # torch.manual_seed would format a traceback for each kind of accelerator that is absent.
    torch.default_generator.manual_seed(seed := derive(*place))
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)
