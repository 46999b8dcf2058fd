"""The worker of `--judge`. It reads a scored shard again, and asks about what the filter kept."""

from collections.abc import Sequence
from itertools import chain

from capfilt.backends.base import Batch
from capfilt.errors import ChangedInput
from capfilt.io.prefetch import Decoded, decoded_batches
from capfilt.pipeline.annotate.questions import open_questions
from capfilt.pipeline.annotate.task import Task
from capfilt.progress import Progress
from capfilt.readers.reading import read_shard
from capfilt.store.opinions import Answer, add_answers


class Questioner:
    def __init__(
        self, task: Task, progress: Progress, device: str | None = None, workers: int = 1
    ) -> None:
        assert task.models.judge
        self.run, self.progress, self.judge = task.run, progress, task.models.judge.load(device)
        self.shards = {shard.index: shard for shard in self.run.shards}

    def __call__(self, job: int, upcoming: int | None = None) -> None:
        run, shard, runtime = self.run, self.shards[job], self.judge.runtime
        assert run.scores
        assert run.opinions
        questions, journal = open_questions(run, shard), run.journal(run.opinions, shard)

        def ask(images: Sequence[Decoded]) -> list[Answer]:
            if any(image.checksum != questions[image.sample.position].checksum for image in images):
                raise changed()
            texts = [questions[image.sample.position].statements for image in images]
            found = self.judge.score(Batch(images, journal=journal), texts)
            self.progress.advance(len(images) / len(questions), len(images))
            return [
                {"checksum": image.checksum, "text": text.text} | scores
                for image, image_texts, image_scores in zip(images, texts, found, strict=True)
                for text, scores in zip(image_texts, image_scores, strict=True)
            ]

        reading = run.scores.reading
        samples = read_shard(run.with_entries(shard), reading, lambda damage: None)
        wanted = (sample for sample in samples if sample.position in questions)
        batches = decoded_batches(wanted, self.judge.views, reading.max_pixels, runtime.batch_size)
        answers = [one for batch in batches for one in chain(*runtime.in_batches(batch, ask))]
        if len(answers) < sum(len(question.statements) for question in questions.values()):
            raise changed()
        add_answers(run, shard, answers)
        journal.clear()


def changed() -> ChangedInput:
    return ChangedInput("it has changed since it was scored; `capfilt run` will score it again")
