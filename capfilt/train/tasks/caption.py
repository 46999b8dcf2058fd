"""Fine-tuning a captioner: the language loss alone."""

from torch import Tensor

from capfilt.blip.models import CaptionModel
from capfilt.train.data.batches import Batch
from capfilt.train.tasks.stream_task import StreamTask


class CaptionTask(StreamTask):
    model: CaptionModel
    prompt = ""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = self.model.encode_features(self.features(self.model, batch))
        return {"lm": self.language(self.model, images, batch.texts, self.prompt)}
