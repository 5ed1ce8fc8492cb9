"""Prompted passes through another library's transformer, by calling its own layers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from shiftkit.parts import Prompting


class Block(NamedTuple):
    """A pre-norm block, cut in two around its attention."""

    heads: int
    # Rows [B, N, D] to their queries, keys and values, [3, B, heads, N, D / heads].
    project: Callable[[Tensor], Tensor]
    # Some of those rows and what they attended to, both [B, n, D], to their outputs.
    finish: Callable[[Tensor, Tensor], Tensor]


class Tower(NamedTuple):
    """A vision transformer."""

    # Normalised images to the first block's input [B, N, D], with positions.
    embed: Callable[[Tensor], Tensor]
    # What `embed` does last to every row, if anything.
    pre_norm: Callable[[Tensor], Tensor]
    blocks: Sequence[Block]
    # Rows of the last block [B, n, D], each read as a class token would be: [B, n, width].
    read: Callable[[Tensor], Tensor]
    # All of the image's rows to [B, width], if the class token alone is not enough.
    pool: Callable[[Tensor], Tensor] | None
    # How many rows come before the patches': the class token and any registers.
    leading: int = 1


def split_heads(projected: Tensor, heads: int) -> Tensor:
    """[B, N, 3·D] to [3, B, heads, N, D / heads]."""
    return projected.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    prefixes: Sequence[Sequence[Tensor]] = (),
    mask: Tensor | None = None,
) -> Tensor:
    """[B, n, D]. Each prefix is keys and values [B or 1, heads, L, D / heads] to put in front."""
    if prefixes:
        keys, values = (
            torch.cat([*(rows.to(own).expand(own.shape[0], -1, -1, -1) for rows in front), own], 2)
            for own, *front in zip((keys, values), *prefixes, strict=True)
        )
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        # Here the fused kernel takes two to five times as long.
        scores = (queries * queries.shape[3] ** -0.5) @ keys.mT
        attended = (scores if mask is None else scores.where(mask, -torch.inf)).softmax(3) @ values
    else:
        attended = scaled_dot_product_attention(queries, keys, values, mask)
    return attended.transpose(1, 2).flatten(2)


def kept_rows(rows: Tensor, leading: int, dropped: float) -> Tensor:
    """Rows [B, N, D] without a random share of each image's patches."""
    keep = max(round((rows.shape[1] - leading) * (1 - dropped)), 1)
    chosen = torch.rand(len(rows), rows.shape[1] - leading, device=rows.device).topk(keep).indices
    return torch.cat([rows[:, :leading], rows[:, leading:].take_along_dim(chosen[..., None], 1)], 1)


def prompted_pass(
    tower: Tower, images: Callable[[], Tensor], prompts: Sequence[Prompting], shared: dict[str, Any]
) -> Tensor:
    """Features [B, width]. Passes that have `shared` in common embed and project only once."""
    if "embedded" not in shared:
        shared["embedded"] = tower.embed(images())
    rows = shared["embedded"]
    if dropped := max((each.dropped for each in prompts), default=0):
        rows, shared = kept_rows(rows, tower.leading, dropped), {}
    if "projected" not in shared:
        shared["projected"] = tower.blocks[0].project(rows)
    projected = shared["projected"]
    # Tokens have no positions, so they may as well follow the image's own rows.
    wanted, read_out = slice(0, rows.shape[1] if tower.pool else 1), False
    for number, block in enumerate(tower.blocks):
        for prompt in (each for each in prompts if number in each.tokens):
            tokens = prompt.tokens[number]
            if number == 0:
                tokens = tower.pre_norm(tokens)
                projected = torch.cat([projected, block.project(tokens)], 3)
            if prompt.read_out:
                wanted, read_out = slice(rows.shape[1], rows.shape[1] + tokens.shape[1]), True
            rows = torch.cat([rows, tokens.to(rows)], 1)
        queries, keys, values = block.project(rows) if number else projected
        if number == len(tower.blocks) - 1:
            rows, queries = rows[:, wanted], queries[:, :, wanted]
        prefixes = [
            [half.unflatten(2, (block.heads, -1)).transpose(1, 2) for half in each.prefixes[number]]
            for each in prompts
            if number in each.prefixes
        ]
        rows = block.finish(rows, attend(queries, keys, values, prefixes))
    return tower.pool(rows) if tower.pool and not read_out else tower.read(rows).mean(1)


def causal_pass(blocks: Sequence[Block], lead: Tensor, rows: Tensor, ends: Tensor) -> Tensor:
    """The outputs [K, D] at `ends` [K] of K texts [K, L, D] that all follow one `lead` [1, P, D].

    No row attends to a later one, so the lead passes once and padding changes nothing.
    """
    start = lead.shape[1]
    places = torch.arange(start + rows.shape[1], device=rows.device)
    earlier = places[:, None] >= places
    for block in blocks:
        lead_queries, *prefix = block.project(lead)
        queries, keys, values = block.project(rows)
        mask = earlier[start:]
        if block is blocks[-1]:
            rows = rows.take_along_dim(ends[:, None, None], 1)
            queries = queries.take_along_dim(ends[:, None, None, None], 2)
            mask = mask[ends, None, None]
        else:
            attended = attend(lead_queries, prefix[0], prefix[1], mask=earlier[:start, :start])
            lead = block.finish(lead, attended)
        rows = block.finish(rows, attend(queries, keys, values, [prefix], mask))
    return rows[:, 0]
