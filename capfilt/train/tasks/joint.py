"""Pretraining, and fine-tuning a whole filter: ITC, ITM and a language loss together.

Shapes: B pairs, C candidates (the batch, then the queue), T tokens.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from capfilt.blip.models import EncodedImages, JointModel
from capfilt.blip.tokenizer import Tokenizer
from capfilt.settings.training import MatchingSettings
from capfilt.train.data.batches import Batch, Loader
from capfilt.train.ranks import Ranks
from capfilt.train.tasks import losses
from capfilt.train.tasks.momentum import Embedded, MovingAverage, Queue
from capfilt.train.tasks.stream_task import StreamTask

TEMPERATURES = (0.001, 0.5)
ALONE = Ranks()


@dataclass(frozen=True)
class Objectives:
    """The losses to train with, besides ITM. `language` is LM for BLIP, and MLM for ALBEF."""

    matching: MatchingSettings
    itc: bool = True
    language: bool = False
    distill_mlm: bool = False
    peers: Ranks = ALONE
    """The processes from whose batches ITM draws its wrong pairs."""


@dataclass(frozen=True)
class EncodedBatch:
    """A batch, as one model has encoded it."""

    features: Tensor
    texts_alone: Tensor
    embedded: Embedded


class JointTask(StreamTask):
    model: JointModel

    def __init__(
        self, model: JointModel, tokenizer: Tokenizer, loader: Loader, limit: int, aims: Objectives
    ) -> None:
        super().__init__(model, tokenizer, loader, limit)
        self.aims, settings = aims, aims.matching
        self.distills_mlm = aims.distill_mlm and aims.language and model.is_albef
        self.average = None
        if settings.momentum and (aims.itc or self.distills_mlm):
            self.average = MovingAverage(model, settings.momentum)
        size = settings.queue_size if aims.itc else 0
        self.queue = Queue(size, model.text_projection.out_features, model.device)
        self.distill_weight = 0.0 if settings.ramp_epochs else settings.distill_weight

    @property
    def peers(self) -> Ranks:
        return self.aims.peers if self.training else ALONE

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model, tokenizer, named = self.model, self.tokenizer, {}
        tokens, mask = map(self.upload, tokenizer.batch(batch.texts, tokenizer.cls, self.limit))
        if self.peers.count > 1:  # All processes' tensors must have the same shape.
            tokens, mask = (F.pad(x, (0, self.limit - x.shape[1])) for x in (tokens, mask))
        online = averaged = self.encode(model, batch, tokens, mask)
        if self.average:
            with torch.no_grad():
                averaged = self.encode(self.average.model, batch, tokens, mask)
        likeness = online.features.new_zeros(2, len(tokens), len(tokens), dtype=torch.float32)
        if self.aims.itc:
            named["itc"], likeness = self.contrast(online.embedded, averaged.embedded)
        images = model.encode_features(online.features)
        named["itm"] = self.match(online, images, tokens, mask, likeness)
        if self.aims.language and model.is_albef:
            named["mlm"] = self.masked_language(images, averaged.features, tokens, mask)
        elif self.aims.language:
            named["lm"] = self.language(model.captioner(), images, batch.texts)
        return named

    def encode(self, model: JointModel, batch: Batch, tokens: Tensor, mask: Tensor) -> EncodedBatch:
        features, alone = self.features(model, batch), model.text.encode(tokens, mask)
        ids = self.upload(batch.ids)
        embedded = Embedded(model.embed_images(features), model.embed_texts(alone), ids)
        return EncodedBatch(features, alone, embedded)

    def contrast(self, online: Embedded, averaged: Embedded) -> tuple[Tensor, Tensor]:
        """Return the ITC loss, and its logits against the peers' batches: image to text, and text
        to image.

        Validation leaves out the queue and the teacher, so that its figures can be compared.
        """
        candidates = self.queue.behind(averaged) if self.training else averaged

        def logits(of: Embedded, against: Embedded = candidates) -> Tensor:
            with torch.autocast(of.ids.device.type, enabled=False):
                cosines = [of.images @ against.texts.T, of.texts @ against.images.T]
                return torch.cat(cosines) / self.model.temperature

        student, teacher = logits(online), None
        if self.training and self.average and self.aims.matching.distill_itc:
            teacher = logits(averaged).detach()
        if self.training and self.queue.size:
            self.queue.push(
                Embedded(*(self.loader.ranks.concatenate(x.detach()) for x in averaged))
            )
        targets = losses.positives(online.ids, candidates.ids).repeat(2, 1)
        within = student[:, : len(online.ids)]
        if self.peers.count > 1:
            pooled = Embedded(*(self.peers.concatenate(x.detach()) for x in averaged))
            within = logits(online, pooled)
        loss = losses.distilled(student, targets, teacher, self.distill_weight)
        return loss, within.detach().unflatten(0, (2, -1))

    def match(
        self,
        encoded: EncodedBatch,
        images: EncodedImages,
        tokens: Tensor,
        mask: Tensor,
        likeness: Tensor,
    ) -> Tensor:
        """ITM: each image with its own text and a wrong one, and each text with a wrong image."""
        model, ids, share = self.model, encoded.embedded.ids, self.aims.matching.hard_negatives or 0
        peers = self.peers
        candidates = peers.concatenate(ids)
        wrong_texts, found = losses.draw_negatives(likeness[0], ids, share, candidates)
        wrong_images, _ = losses.draw_negatives(likeness[1], ids, share, candidates)
        below = encoded.texts_alone
        if not model.is_albef:
            below = model.text.embed(tokens.index_fill(1, ids.new_zeros(1), self.tokenizer.enc))
        below, mask = peers.pooled(below), peers.concatenate(mask.byte()).bool()

        def margins(texts: Tensor, of: EncodedImages) -> Tensor:
            return model.margin(model.text.fuse(below[texts], mask[texts], of.key_values))

        right_texts = torch.arange(len(ids), device=ids.device) + peers.rank * len(ids)
        by_image = margins(torch.stack([right_texts, wrong_texts], 1).flatten(), images).view(-1, 2)
        if peers.count > 1:
            others = model.encode_features(peers.pooled(encoded.features)[wrong_images])
        else:
            others = images.take(wrong_images)
        grid = torch.cat([by_image, margins(right_texts, others)[:, None]], 1)
        labels = (torch.arange(3, device=ids.device) == 0).expand_as(grid)
        return losses.matching(grid, labels.float(), labels | found[:, None])

    def masked_language(
        self, images: EncodedImages, averaged: Tensor, tokens: Tensor, mask: Tensor
    ) -> Tensor:
        """MLM. `averaged` are the momentum model's image features."""
        tokenizer, size = self.tokenizer, self.model.text.config.vocab_size
        words = mask & (tokens != tokenizer.cls) & (tokens != tokenizer.sep)
        corrupted, chosen = losses.corrupt(tokens, words, tokenizer.mask, size)
        teacher = None
        if self.training and self.average and self.distills_mlm:
            with torch.no_grad():
                theirs = self.average.model.encode_features(averaged)
                teacher = self.average.model.guess_masked(corrupted, mask, theirs, chosen)
        student = self.model.guess_masked(corrupted, mask, images, chosen)
        return losses.distilled(student, tokens[chosen], teacher, self.distill_weight)

    @torch.no_grad()
    def after_step(self, epochs_done: float) -> None:
        settings = self.aims.matching
        self.model.temperature.clamp_(*TEMPERATURES)
        if epochs_done < settings.ramp_epochs:
            self.distill_weight = settings.distill_weight * epochs_done / settings.ramp_epochs
        else:
            self.distill_weight = settings.distill_weight
        if self.average:
            self.average.update()

    def shared_state(self) -> dict[str, Any]:
        return {
            "momentum": self.average.weights if self.average else {},
            "queue": list(self.queue.slots),
            "pushed": self.queue.pushed,
            "distill_weight": self.distill_weight,
        }

    def restore(self, shared: dict[str, Any], of_process: Any) -> None:
        super().restore(shared, of_process)
        if self.average:
            self.average.model.load_state_dict(shared["momentum"], strict=False)
        self.queue.slots = Embedded(*(part.to(self.model.device) for part in shared["queue"]))
        self.queue.pushed, self.distill_weight = shared["pushed"], shared["distill_weight"]
