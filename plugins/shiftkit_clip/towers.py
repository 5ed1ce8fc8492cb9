"""open_clip's plain transformers, cut open for prompts."""

from typing import Any

from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from torch import Tensor
from torch.nn.functional import linear

from shiftkit_basics.transformer import Block, Tower, split_heads


def is_plain(visual: Any) -> bool:
    return (
        type(visual) is VisionTransformer
        and visual.attn_pool is None
        and all(type(block) is ResidualAttentionBlock for block in visual.transformer.resblocks)
    )


def as_tower(visual: Any) -> Tower:
    def read(rows: Tensor) -> Tensor:
        return visual.ln_post(rows) @ visual.proj

    def pool(rows: Tensor) -> Tensor:
        return visual._pool(rows)[0] @ visual.proj

    blocks = as_blocks(visual.transformer)
    by_class_token = visual.pool_type == "tok"
    return Tower(visual._embeds, visual.ln_pre, blocks, read, None if by_class_token else pool)


def as_blocks(transformer: Any) -> list[Block]:
    return [_as_block(block) for block in transformer.resblocks]


def _as_block(block: Any) -> Block:
    attention = block.attn

    def project(rows: Tensor) -> Tensor:
        projected = linear(block.ln_1(rows), attention.in_proj_weight, attention.in_proj_bias)
        return split_heads(projected, attention.num_heads)

    def finish(rows: Tensor, attended: Tensor) -> Tensor:
        rows = rows + block.ls_1(attention.out_proj(attended))
        return rows + block.ls_2(block.mlp(block.ln_2(rows)))

    return Block(attention.num_heads, project, finish)
