"""What the tasks that read a stream of pairs have in common."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from capfilt.blip.models import Blip, CaptionModel, EncodedImages
from capfilt.blip.tokenizer import Tokenizer
from capfilt.train.data.batches import Batch, Loader
from capfilt.train.data.stream import Cursor
from capfilt.train.loop import Metrics, Task

LABEL_SMOOTHING = 0.1


class StreamTask(Task[Batch]):
    def __init__(self, model: Blip, tokenizer: Tokenizer, loader: Loader, limit: int) -> None:
        super().__init__()
        self.model, self.tokenizer, self.loader = model, tokenizer, loader
        self.upload, self.position = loader.corpus.job.runtime.upload, loader.start
        self.positions = model.text.config.max_positions
        self.limit = min(limit, self.positions)
        self.batches_per_epoch = loader.pairs_per_epoch / loader.size / loader.ranks.count

    def batches(self, start: int) -> Iterator[Batch]:
        for batch in self.loader.training(self.position):
            self.position = batch.position
            yield batch

    def features(self, model: Blip, batch: Batch) -> Tensor:
        images = self.upload(batch.images)
        return model.vision(images) if images.dtype == torch.uint8 else images

    def language(
        self, model: CaptionModel, images: EncodedImages, texts: list[str], prompt: str = ""
    ) -> Tensor:
        tokens, counted = map(self.upload, self.tokenizer.captions(texts, prompt, self.limit))
        return model.token_losses(tokens, counted, images, LABEL_SMOOTHING).mean()

    def validate(self) -> Metrics:
        judged = [(len(batch.texts), self(batch)) for batch in self.loader.validation()]
        pairs = sum(size for size, _ in judged)
        names = judged[0][1] if judged else ()
        return {
            name: sum(n * losses[name].item() for n, losses in judged) / pairs for name in names
        }

    def process_state(self) -> Any:
        return [tuple(cursor) for cursor in self.position]

    def restore(self, shared: dict[str, Any], of_process: Any) -> None:
        self.position = tuple(Cursor(*cursor) for cursor in of_process)
