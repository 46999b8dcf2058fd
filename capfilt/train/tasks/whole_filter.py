"""Fine-tuning a whole filter: ITC and ITM, judged by how it tells true texts from swapped ones."""

from random import Random

from capfilt.train import verdict
from capfilt.train.data.batches import Batch
from capfilt.train.data.corpus import Pair
from capfilt.train.loop import Metrics
from capfilt.train.tasks.joint import JointTask

# Where many images share a text, such as a class's name, it takes some tries to draw another.
TRIES = 20


class FilterTask(JointTask):
    def validate(self) -> Metrics:
        loader = self.loader
        held_out = list(loader.held_out.values())
        metrics = super().validate() | {"images": len(held_out)} | self.separation(held_out)
        if len(held_out) < verdict.ENOUGH_IMAGES:
            seen = loader.some_trained_on
            metrics |= {"seen_images": len(seen)} | self.separation(seen, "seen_")
        return metrics

    def separation(self, pairs: list[Pair], prefix: str = "") -> Metrics:
        rng, true, wrong = Random(0), [], []
        for batch in self.loader.unaugmented(pairs):
            swapped = [self.other_text(text, rng) for text in batch.texts]
            for (right, other), text in zip(self.margins(batch, swapped), swapped, strict=True):
                true.append(right)
                wrong += [other] if text else []
        return verdict.separation(true, wrong, prefix)

    def other_text(self, true_text: str, rng: Random) -> str:
        drawn = (text for _, text in rng.choices(self.loader.corpus.sampled, k=TRIES))
        return next((text for text in drawn if text != true_text), "")

    def margins(self, batch: Batch, swapped: list[str]) -> list[list[float]]:
        """Return two margins for each image: its own text's, and the swapped text's."""
        model, tokenizer = self.model, self.tokenizer
        texts = [text for both in zip(batch.texts, swapped, strict=True) for text in both]
        first = tokenizer.cls if model.is_albef else tokenizer.enc
        tokens, mask = map(self.upload, tokenizer.batch(texts, first, self.limit))
        images = model.encode_features(self.features(model, batch))
        return model.margin(model.text.encode(tokens, mask, images.key_values)).view(-1, 2).tolist()
