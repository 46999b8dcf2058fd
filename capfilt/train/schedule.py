"""How long a training lasts, and its learning rate at each step."""

import math
from dataclasses import dataclass

from capfilt.settings.training import TrainSettings


@dataclass(frozen=True)
class Schedule:
    steps: int
    steps_per_epoch: float
    learning_rate: float
    warmup_steps: int
    epoch_decay: float | None = None
    final_rate: float = 0

    @staticmethod
    def of(settings: TrainSettings, batches_per_epoch: float) -> "Schedule":
        assert settings.learning_rate
        per_epoch = batches_per_epoch / settings.accumulate
        return Schedule(
            settings.steps or math.ceil(settings.epochs * per_epoch),
            per_epoch,
            settings.learning_rate,
            settings.warmup_steps,
            settings.epoch_decay,
            min(settings.final_learning_rate, settings.learning_rate),
        )

    def rate(self, step: int) -> float:
        peak, final = self.learning_rate, self.final_rate
        if step < self.warmup_steps:
            return peak * (step + 1) / self.warmup_steps
        if self.epoch_decay:
            return max(final, peak * self.epoch_decay ** (step // self.steps_per_epoch))
        decayed = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return final + (peak - final) * (1 + math.cos(math.pi * decayed)) / 2

    def after_lengthening(self, done: int, planned: int) -> str:
        """Tell the user what happens to the learning rate when a training of `planned` steps is
        made longer after `done` steps."""
        opening = f"going on from step {done:,} to {self.steps:,}, not {planned:,}"
        if self.epoch_decay or done <= self.warmup_steps:
            return f"{opening}; the learning rate goes on as in a training of that length"
        return (
            f"{opening}; the cosine is stretched to the new end, so the learning rate returns to "
            f"{self.rate(done):.2g}. One training of that length would have kept it higher so far"
        )
