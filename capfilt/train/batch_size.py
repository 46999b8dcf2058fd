"""Reaches a recipe's `--whole-batch` with the processes at hand."""

import math
from dataclasses import replace
from typing import TypeVar

from capfilt.settings.training import TrainSettings

Settings = TypeVar("Settings", bound=TrainSettings)

# Training draws its wrong pairs from the batch, so a batch needs two images.
SMALLEST_BATCH = 2


def reaching_whole_batch(settings: Settings, processes: int) -> Settings:
    """Choose `--batch-size` and `--accumulate` to come closest to `--whole-batch`. The given batch
    size is the most that fits in memory. If `--accumulate` was given, nothing changes."""
    if not (settings.whole_batch and settings.batch_size) or settings.accumulate > 1:
        return settings
    share, least = settings.whole_batch / processes, min(SMALLEST_BATCH, settings.batch_size)
    fewest = math.ceil(share / settings.batch_size)
    splits = [(max(least, round(share / count)), count) for count in range(fewest, 2 * fewest)]
    size, count = min(splits, key=lambda split: abs(math.prod(split) - share))
    return replace(settings, batch_size=size, accumulate=count)


def shortfall(settings: TrainSettings, processes: int) -> str | None:
    """Return a warning if a step is not the same as one of `--whole-batch` pairs would be."""
    wanted, at_once = settings.whole_batch, (settings.batch_size or 0) * processes
    if wanted and (reached := at_once * settings.accumulate) != wanted:
        return (
            f"a step has {reached:,} pairs, not the --whole-batch of {wanted:,} that the learning "
            "rate goes with; change --batch-size, --accumulate or the number of processes"
        )
    if wanted and settings.accumulate > 1 and settings.has_itc:
        return (
            f"the --whole-batch of {wanted:,} is reached by accumulating {settings.accumulate} "
            f"batches of {settings.batch_size} in each of {processes} processes. That does not "
            "give ITC the same negatives as one batch would; for those, use "
            f"{settings.accumulate * processes} processes"
        )
    return None
