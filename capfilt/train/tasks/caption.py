"""Fine-tuning a captioner: the language loss alone."""

from typing import Any

from torch import Tensor

from capfilt.backends.blip.specs import DEFAULTS
from capfilt.blip.models import CaptionModel
from capfilt.train.data.batches import Batch
from capfilt.train.loop import Metrics
from capfilt.train.tasks.stream_task import StreamTask


class CaptionTask(StreamTask):
    model: CaptionModel
    prompt = ""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = self.model.encode_features(self.features(self.model, batch))
        return {"lm": self.language(self.model, images, batch.texts, self.prompt)}

    def validate(self) -> Metrics:
        return super().validate() | {"images": len(self.loader.held_out)}


def suitable_decoding(task: StreamTask, prompt: str) -> dict[str, Any]:
    """Return the decoding settings to save with a captioner: its prompt, and the usual lengths,
    widened to fit the texts it was trained on. With a minimum above its texts' lengths it would
    babble on, as in "bicycle of bicycle and"."""
    corpus = task.loader.corpus
    if not (corpus.job.method.saves_decoding and corpus.sampled):
        return {}
    texts = list({text for _, text in corpus.sampled})
    lengths = task.tokenizer.captions(texts, prompt, task.limit)[0].ne(task.tokenizer.pad).sum(1)
    longest = max(int(lengths.max()), DEFAULTS.max_length or 0)
    return {
        "prompt": prompt,
        "min_length": min(int(lengths.min()) - 1, DEFAULTS.min_length or 0),  # Less the end token.
        "max_length": min(longest, task.positions),
    }
