"""timm's plain vision transformers, as towers that take prompts."""

from typing import Any

import torch
from timm.layers import Attention
from timm.models import vision_transformer
from torch import Tensor, nn

from shiftkit_basics.transformer import Block, Tower, split_heads


def is_plain(network: Any) -> bool:
    """Subclasses do not count: they add what a prompted pass would leave out."""
    return type(network) is vision_transformer.VisionTransformer and all(
        type(block) is vision_transformer.Block
        and type(block.attn) is Attention
        and block.attn.gate is None
        and block.attn.attn_dim == network.embed_dim
        for block in network.blocks
    )


def as_tower(vit: Any) -> Tower:
    def embed(images: Tensor) -> Tensor:
        return vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))

    def read(rows: Tensor) -> Tensor:
        return vit.fc_norm(vit.norm(rows))

    def pool(rows: Tensor) -> Tensor:
        return vit.forward_head(vit.norm(rows))

    blocks = [_as_block(block) for block in vit.blocks]
    pooled = None if vit.global_pool == "token" else pool
    return Tower(embed, vit.norm_pre, blocks, read, pooled, vit.num_prefix_tokens)


def _as_block(block: Any) -> Block:
    attention = block.attn

    def project(rows: Tensor) -> Tensor:
        projected = split_heads(attention.qkv(block.norm1(rows)), attention.num_heads)
        if isinstance(attention.q_norm, nn.Identity):
            return projected
        queries, keys, values = projected
        normalised = (attention.q_norm(queries), attention.k_norm(keys), values)
        return torch.stack([each.to(values) for each in normalised])

    def finish(rows: Tensor, attended: Tensor) -> Tensor:
        rows = rows + block.drop_path1(block.ls1(attention.proj(attention.norm(attended))))
        return rows + block.drop_path2(block.ls2(block.mlp(block.norm2(rows))))

    return Block(attention.num_heads, project, finish)
