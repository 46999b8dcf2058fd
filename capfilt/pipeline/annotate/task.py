"""What a worker is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from capfilt.pipeline.annotate.gate import Gate
from capfilt.pipeline.annotate.questions import has_open_questions
from capfilt.pipeline.models import Models
from capfilt.records import Shard
from capfilt.store.passes import Pass
from capfilt.store.run import Run


@dataclass(frozen=True)
class Task:
    """All that a worker has to know. It travels to other processes and machines."""

    run: Run
    models: Models
    gate: Gate
    captioned: frozenset[int] = frozenset()
    """The indices of the shards that have all their captions, and only need scores."""

    @property
    def last(self) -> Pass:
        """The pass whose table is written last, and so marks a shard as finished."""
        run, models = self.run, self.models
        texts = run.scores if models.scorer else run.captions if models.captioner else None
        return texts or run.pictures[next(iter(models.describers))]

    def finished(self, shards: Sequence[Shard]) -> list[Shard]:
        if self.models.judge:
            return [shard for shard in shards if not has_open_questions(self.run, shard)]
        return self.run.having(self.last, shards)
