"""The text tower on whole texts, with no arithmetic spent on their padding.

Web texts differ so much in length that about half of a batch is padding. Here the real tokens lie
in one list, [R, D], and are spread out to `med`'s shapes only for attention.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from capfilt.blip.layers import merge_heads, split_heads
from capfilt.blip.med import Attention, KeyValues, TextTower


def read(
    tower: TextTower, tokens: Tensor, mask: Tensor, image: list[KeyValues], causal: bool = False
) -> Tensor:
    """As `encode` or `decode`, without dropout: [B * N, T] -> [B * N, T, D], zero on padding."""
    places = mask.flatten().nonzero()[:, 0]
    visible = mask[:, None, None, :]
    if causal:
        visible = torch.ones_like(mask[0]).expand(mask.shape[1], -1).tril()

    def spread(x: Tensor, rows: int) -> Tensor:
        return x.new_zeros(mask.numel(), x.shape[1]).index_copy(0, places, x).view(rows, -1, width)

    def attend(weights: Attention, x: Tensor, source: KeyValues, seen: Tensor | None) -> Tensor:
        queries = split_heads(spread(weights.query(x), len(source.keys)), heads)
        attended = merge_heads(F.scaled_dot_product_attention(queries, *source, seen))
        return weights.norm(x + weights.out(attended.flatten(0, 1)[places]))

    width, heads = tower.config.width, tower.config.heads
    x = tower.embed(tokens).flatten(0, 1)[places]
    for depth, block in enumerate(tower.layers(), -tower.config.fusion_from):
        own = block.self_attention
        keys, values = (split_heads(spread(f(x), len(mask)), heads) for f in (own.key, own.value))
        x = attend(own, x, KeyValues(keys, values), visible)
        if depth >= 0:
            x = attend(block.cross_attention, x, image[depth], None)
        x = block.mlp_norm(x + block.mlp(x))
    return spread(x, len(mask))
