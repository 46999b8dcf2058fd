"""Decoding loops. Lengths and scores count as in transformers' `generate`.

Shapes: B images, N sequences of each, T tokens, V vocabulary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capfilt.backends.sampling import penalize_repeats
from capfilt.blip import unpadded
from capfilt.blip.med import DecodingCache
from capfilt.blip.models import CaptionModel, EncodedImages

# (logits [rows, V], noise [rows]) -> tokens [rows]
Chooser = Callable[[Tensor, Tensor], Tensor]


class Written(NamedTuple):
    tokens: Tensor
    """[B, N, max_length]. Whatever follows a sequence's first end token means nothing."""
    log_probabilities: Tensor
    """[B, N]: the sum over each sequence's own tokens, its end included."""


@dataclass(frozen=True)
class Rules:
    prompt: tuple[int, ...]
    end: int
    min_length: int
    max_length: int
    repetition_penalty: float
    check_every: int
    """How many tokens pass between checks that all sequences have ended, or 0 for no checks. A
    check waits for the GPU."""

    def checks_at(self, length: int) -> bool:
        return self.check_every > 0 and length % self.check_every == 0

    def apply(self, scores: Tensor, tokens: Tensor) -> Tensor:
        scores = penalize_repeats(scores, tokens, self.repetition_penalty)
        if tokens.shape[1] < self.min_length:
            scores[:, self.end].fill_(-torch.inf)
        return scores


def prompt_tokens(model: CaptionModel, rules: Rules, rows: int) -> Tensor:
    tokens = torch.full((rows, rules.max_length), rules.end, device=model.device)
    for position, token in enumerate(rules.prompt):  # A graph can't hold a copy from the host.
        tokens[:, position].fill_(token)
    return tokens


def start_decoding(
    model: CaptionModel, images: EncodedImages, rules: Rules, per_image: int
) -> tuple[Tensor, DecodingCache]:
    tokens = prompt_tokens(model, rules, len(images.features) * per_image)
    return tokens, DecodingCache(model.text.config, len(tokens), rules.max_length, images.features)


def decode_stepwise(
    model: CaptionModel, images: EncodedImages, rules: Rules, noise: Tensor, choose: Chooser
) -> Written:
    """Decode greedily, or by sampling. No tensor's shape depends on the chosen tokens, so a CUDA
    graph can record the loop. The noise is [B, N, max_length]."""
    per_image, noise = noise.shape[1], noise.flatten(0, 1)
    tokens, cache = start_decoding(model, images, rules, per_image)
    ended = tokens.new_zeros(len(tokens), dtype=torch.bool)
    totals = tokens.new_zeros(len(tokens), dtype=torch.float32)
    for length in range(len(rules.prompt), rules.max_length):
        so_far = tokens[:, :length]
        logits = model.next_logits(so_far, images, cache)
        tokens[:, length] = choose(rules.apply(logits, so_far), noise[:, length])
        totals -= F.cross_entropy(logits, tokens[:, length], reduction="none").masked_fill(ended, 0)
        ended |= tokens[:, length] == rules.end
        if rules.checks_at(length) and ended.all():
            break
    return Written(tokens.unflatten(0, (-1, per_image)), totals.view(-1, per_image))


def decode_unpadded(
    model: CaptionModel, images: EncodedImages, rules: Rules, noise: Tensor, choose: Chooser
) -> Written:
    """Do as `decode_stepwise`, but faster on a CPU, where every row takes time. Ended sequences are
    skipped, and an image's sequences share the work on a common beginning."""
    per_image, noise = noise.shape[1], noise.flatten(0, 1)
    tokens = prompt_tokens(model, rules, len(noise))
    cache = unpadded.PrefixCache(model.text.config, len(tokens), rules.max_length, images.features)
    totals = torch.zeros(len(tokens))
    rows, going = torch.arange(len(tokens)), torch.ones(len(tokens), dtype=torch.bool)
    for length in range(len(rules.prompt), rules.max_length):
        so_far, growing = tokens[rows, :length], rows[going]
        mask = going[:, None].expand_as(so_far)
        hidden = unpadded.read(model.text, so_far, mask, images.key_values, True, cache)
        logits = model.language_head(hidden[going, -1]).float()
        chosen = choose(rules.apply(logits, so_far[going]), noise[growing, length])
        tokens[growing, length] = chosen
        totals[growing] -= F.cross_entropy(logits, chosen, reduction="none")
        going &= tokens[rows, length] != rules.end
        if not (is_busy := going.view(-1, per_image).any(1)).any():
            break
        # Finished images are still attended to. Dropping them takes a copy, so it waits for many.
        if 2 * is_busy.sum() <= len(is_busy):
            staying = is_busy.repeat_interleave(per_image).nonzero()[:, 0]
            images, rows, going = images.take(is_busy), rows[staying], going[staying]
            cache.keep(staying)
    return Written(tokens.unflatten(0, (-1, per_image)), totals.view(-1, per_image))


def decode_beams(model: CaptionModel, images: EncodedImages, rules: Rules, beams: int) -> Written:
    """Return the finished sequences with the best mean log-probability, best first."""
    tokens, cache = start_decoding(model, images, rules, beams)
    count = len(images.features)
    image = torch.arange(count, device=model.device)[:, None]
    totals = torch.full((count, beams), -torch.inf, device=model.device)
    best, best_means = tokens.unflatten(0, (count, beams)).clone(), totals.clone()
    totals[:, 0].fill_(0)  # The beams start out alike, so only one may branch.
    improving = torch.ones_like(image, dtype=torch.bool)

    for written, length in enumerate(range(len(rules.prompt), rules.max_length), start=1):
        so_far = tokens[:, :length]
        steps = rules.apply(model.next_logits(so_far, images, cache).log_softmax(-1), so_far)
        # Twice the beams, so that enough go on even if every beam's best move is to end.
        top = (totals.view(-1, 1) + steps).view(count, -1).topk(2 * beams)
        parents = image * beams + top.indices // steps.shape[1]
        candidates = tokens[parents]
        candidates[..., length] = top.indices % steps.shape[1]
        ended = (candidates[..., length] == rules.end) | (length + 1 == rules.max_length)

        means = torch.where(ended & improving, top.values / written, -torch.inf)[:, :beams]
        best_means, order = torch.cat([best_means, means], 1).topk(beams)
        best = torch.cat([best, candidates[:, :beams]], 1)[image, order]

        totals, order = top.values.masked_fill(ended, -torch.inf).topk(beams)
        improving &= totals[:, :1] / written > best_means[:, -1:]
        if rules.checks_at(length) and not improving.any():
            break
        tokens = candidates[image, order].flatten(0, 1)
        cache.reorder(parents[image, order].flatten())
    has_ended = best[..., len(rules.prompt) : -1].eq(rules.end).cumsum(-1) > 0
    return Written(best, best_means * (1 + (~has_ended).sum(-1)))
