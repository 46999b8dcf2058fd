"""The training commands. Each returns its last step's metrics, and resumes if called again."""

from typing import Any

from capfilt.api import feedback
from capfilt.errors import UsageError
from capfilt.io.storage import Location
from capfilt.progress import SILENT, Progress
from capfilt.readers.paths import Inputs, each_of
from capfilt.settings.group import PathLike, flag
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
    """Train a captioner, into a folder that `captioner` accepts.

    The inputs are trusted pairs. For a run directory among them, its corrections are the pairs.
    """
    inputs, given = list(each_of(inputs)), read_recipe(config) | options
    if runs := feedback.runs_among(inputs):
        if named := given.keys() & {"text_field", "image_field"}:
            raise UsageError(
                f"{flag(min(named))} would apply to the run's corrections too; "
                "give other data with --human and --human-text-field"
            )
        given = feedback.captioner_defaults(runs[0], given) | given
    settings = CaptionerTuningSettings.build(given)
    from capfilt.train import job, trainings

    with (
        feedback.with_corrections(inputs) as pairs,
        job.start_job(settings, Location.of(output), progress) as started,
    ):
        return trainings.finetune_captioner(pairs, started)


def finetune_filter(
    inputs: Inputs,
    output: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> dict[str, float]:
    """Train a filter on trusted pairs, into a folder that `filter` accepts.

    With `ensemble=True`, only the ensemble's weights are fitted. If the input is a run directory,
    they are fitted to the pairs that the user marked in that run's audit.
    """
    inputs, given = list(each_of(inputs)), read_recipe(config) | options
    if given.pop("ensemble", False) or feedback.runs_among(inputs):
        return feedback.fit_ensemble(inputs, Location.of(output), given, progress)
    if idle := given.keys() & {"fast", "limit"}:
        raise UsageError(f"{flag(min(idle))} has no effect without --ensemble; leave it out")
    settings = FilterTuningSettings.build(given)
    from capfilt.train import job, trainings

    with job.start_job(settings, Location.of(output), progress) as started:
        return trainings.finetune_filter(inputs, started)
