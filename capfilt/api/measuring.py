"""Evaluations and the benchmark."""

from typing import TYPE_CHECKING, Unpack

from capfilt import options as o
from capfilt.config import PathLike, Settings, read_recipe
from capfilt.formats.paths import Inputs
from capfilt.progress import SILENT, Progress
from capfilt.settings.measuring import (
    BenchSettings,
    CalibrateSettings,
    CaptionEvalSettings,
    EvalSettings,
    RetrievalEvalSettings,
    TargetEvalSettings,
)

if TYPE_CHECKING:
    from capfilt.evaluate.calibrate import Calibration
    from capfilt.evaluate.caption import CaptionEvaluation
    from capfilt.evaluate.filter import FilterEvaluation
    from capfilt.evaluate.retrieval import RetrievalEvaluation
    from capfilt.evaluate.targets import PseudoTargets
    from capfilt.speed.measure import Benchmark


def calibrate(
    inputs: Inputs,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[o.CalibrateOptions],
) -> "Calibration":
    """What each threshold keeps of your data, and lets through of its shuffled pairs."""
    # A run's recipe will do.
    unused = Settings.__dataclass_fields__.keys() - CalibrateSettings.__dataclass_fields__.keys()
    recipe = {name: value for name, value in read_recipe(config).items() if name not in unused}
    settings = CalibrateSettings.build(recipe, options)
    from capfilt.evaluate import calibrate as calibrating

    return calibrating.calibrate(inputs, settings, progress)


def eval_filter(
    inputs: Inputs,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[o.EvalOptions],
) -> "FilterEvaluation":
    """A filter's AUC and keep rates, on true texts and wrong ones."""
    settings = EvalSettings.build(read_recipe(config), options)
    from capfilt.evaluate.filter import evaluate_filter

    return evaluate_filter(inputs, settings, progress)


def eval_retrieval(
    inputs: Inputs,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[o.RetrievalEvalOptions],
) -> "RetrievalEvaluation":
    """A whole filter's recall of texts by image, and of images by text."""
    settings = RetrievalEvalSettings.build(read_recipe(config), options)
    from capfilt.evaluate.retrieval import evaluate_retrieval

    return evaluate_retrieval(inputs, settings, progress)


def eval_caption(
    inputs: Inputs,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[o.CaptionEvalOptions],
) -> "CaptionEvaluation":
    """A captioner's BLEU-4, CIDEr-D and loss, with the input's texts as the references."""
    settings = CaptionEvalSettings.build(read_recipe(config), options)
    from capfilt.evaluate.caption import evaluate_captions

    return evaluate_captions(inputs, settings, progress)


def eval_pseudo_targets(
    pretrained: PathLike,
    inputs: Inputs,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[o.TargetEvalOptions],
) -> "list[PseudoTargets]":
    """The momentum model's likeliest texts for an image, and words for a mask."""
    settings = TargetEvalSettings.build(read_recipe(config), options)
    from capfilt.evaluate.targets import pseudo_targets

    return pseudo_targets(pretrained, inputs, settings, progress)


def bench(
    inputs: Inputs = (),
    output: PathLike | None = None,
    *,
    config: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[o.BenchOptions],
) -> "Benchmark":
    """Images a second, beside plain transformers. `output` keeps the runs that were timed."""
    settings = BenchSettings.build(read_recipe(config), options)
    from capfilt.speed.measure import benchmark

    return benchmark(inputs, output, settings, progress)
