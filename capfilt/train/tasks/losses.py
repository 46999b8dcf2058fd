"""The parts of the losses that hold no weights.

Shapes: B pairs, C candidates (the batch, then the queue), T tokens.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

MASKED_SHARE = 0.15
# This share of the chosen tokens becomes [MASK], and half of the rest a random token.
HIDDEN_SHARE = 0.8


def distilled(logits: Tensor, targets: Tensor, teacher: Tensor | None, weight: float) -> Tensor:
    """The rows' mean of (1 - weight) * CE(targets, p) + weight * KL(teacher's q || p).

    `targets` are classes or distributions. No rows give 0.
    """
    total = F.cross_entropy(logits, targets, reduction="sum")
    if teacher is not None:
        log_p, log_q = logits.log_softmax(-1), teacher.log_softmax(-1)
        total = (1 - weight) * total + weight * (log_q.exp() * (log_q - log_p)).sum()
    return total / max(1, len(logits))


def positives(images: Tensor, candidates: Tensor) -> Tensor:
    """ITC's targets [B, C], from image ids: all pairs of one image share its weight."""
    same = (images[:, None] == candidates).float()
    return same / same.sum(1, keepdim=True)


def draw_negatives(
    logits: Tensor, images: Tensor, hard_share: float, candidates: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For each row of [B, C], return the column of another image, and whether there was one.

    A hard negative is drawn by the softmax of the logits, and any other uniformly. `candidates` are
    the columns' image ids, if those are not the batch's own.
    """
    others = images[:, None] != (images if candidates is None else candidates)
    hard = torch.rand_like(logits[:, :1]) < hard_share
    # The argmax under Gumbel noise is a draw from the softmax, and can't underflow.
    gumbel = -torch.empty_like(logits).exponential_().log()
    return (logits * hard + gumbel).masked_fill(~others, -torch.inf).argmax(1), others.any(1)


def matching(margins: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """ITM: the two-class cross-entropy of the pairs that count."""
    losses = F.binary_cross_entropy_with_logits(margins, labels, reduction="none")
    return (losses * counted).sum() / counted.sum()


def corrupt(
    tokens: Tensor, words: Tensor, mask_token: int, vocab_size: int
) -> tuple[Tensor, Tensor]:
    """MLM's input [B, T], and which of the `words` it has to guess."""
    chosen = words & (torch.rand(tokens.shape, device=tokens.device) < MASKED_SHARE)
    fate = torch.rand(tokens.shape, device=tokens.device)
    other = torch.where(fate < HIDDEN_SHARE, mask_token, torch.randint_like(tokens, vocab_size))
    return torch.where(chosen & (fate < (1 + HIDDEN_SHARE) / 2), other, tokens), chosen
