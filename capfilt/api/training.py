"""Training. Each returns its last step's metrics, and the same call resumes one that stopped."""

from typing import Any

from capfilt.formats.paths import Inputs
from capfilt.io.storage import Location
from capfilt.progress import SILENT, Progress
from capfilt.settings.group import PathLike
from capfilt.settings.recipes import read_recipe
from capfilt.settings.training import (
    CaptionerTuningSettings,
    FilterTuningSettings,
    PretrainSettings,
)


def pretrain(
    inputs: Inputs,
    output: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> dict[str, float]:
    """Pretrain BLIP or ALBEF, into a folder that `captioner` (for BLIP) and `filter` accept."""
    settings = PretrainSettings.build(read_recipe(config), options)
    from capfilt.train import job, trainings

    with job.start_job(settings, Location.of(output), progress) as started:
        return trainings.pretrain(inputs, started)


def finetune_captioner(
    inputs: Inputs,
    output: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> dict[str, float]:
    """Train a captioner on trusted pairs, into a folder that `captioner` accepts."""
    settings = CaptionerTuningSettings.build(read_recipe(config), options)
    from capfilt.train import job, trainings

    with job.start_job(settings, Location.of(output), progress) as started:
        return trainings.finetune_captioner(inputs, started)


def finetune_filter(
    inputs: Inputs,
    output: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> dict[str, float]:
    """Train a filter on trusted pairs, into a folder that `filter` accepts."""
    settings = FilterTuningSettings.build(read_recipe(config), options)
    from capfilt.train import job, trainings

    with job.start_job(settings, Location.of(output), progress) as started:
        return trainings.finetune_filter(inputs, started)
