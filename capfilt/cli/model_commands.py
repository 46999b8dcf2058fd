"""The commands that train and measure models."""

from typing import Annotated, Any

import typer

from capfilt.api import cycle, measuring, training
from capfilt.cli import model_views as views
from capfilt.cli.app import AsJson, Config, Inputs, app, eval_app, finetune_app
from capfilt.cli.console import print_json, progress_bars
from capfilt.cli.flags import with_flags
from capfilt.settings.ensemble import EnsembleFitSettings
from capfilt.settings.measuring import (
    BenchSettings,
    CalibrateSettings,
    CaptionEvalSettings,
    EvalSettings,
    LabelEvalSettings,
    RetrievalEvalSettings,
    TargetEvalSettings,
)
from capfilt.settings.training import (
    BootstrapSettings,
    CaptionerTuningSettings,
    FilterTuningSettings,
    PretrainSettings,
)

Output = Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")]


@app.command()
@with_flags(PretrainSettings)
def pretrain(inputs: Inputs, output: Output, config: Config = None, **options: Any) -> None:
    """Pretrain BLIP or ALBEF. Run it again to resume."""
    with progress_bars() as progress:
        metrics = training.pretrain(inputs, output, config=config, progress=progress, **options)
    views.show_training(metrics, output, "filter", *(["captioner"] if "lm" in metrics else []))


@finetune_app.command("captioner")
@with_flags(CaptionerTuningSettings)
def finetune_captioner(
    inputs: Inputs, output: Output, config: Config = None, **options: Any
) -> None:
    """Train a captioner on trusted pairs or a run's corrections. Run it again to resume."""
    with progress_bars() as progress:
        metrics = training.finetune_captioner(
            inputs, output, config=config, progress=progress, **options
        )
    views.show_training(metrics, output, "captioner")


@finetune_app.command("filter")
@with_flags(EnsembleFitSettings, FilterTuningSettings)
def finetune_filter(inputs: Inputs, output: Output, config: Config = None, **options: Any) -> None:
    """Train a filter, or fit the ensemble's weights. Run it again to resume."""
    with progress_bars() as progress:
        metrics = training.finetune_filter(
            inputs, output, config=config, progress=progress, **options
        )
    views.show_training(metrics, output, "filter")


@app.command()
@with_flags(BootstrapSettings)
def bootstrap(
    output: Output, config: Config = None, as_json: AsJson = False, **options: Any
) -> None:
    """Pretrain, fine-tune, clean, pretrain again, and compare. Run it again to resume."""
    with progress_bars() as progress:
        result = cycle.bootstrap(output, config=config, progress=progress, **options)
    if views.is_first_process():
        print_json(result) if as_json else views.show_bootstrap(result)


@app.command()
@with_flags(BenchSettings)
def bench(
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT", help="Built-in photos, if none.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="A new folder to keep the timed runs in."
        ),
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure images a second, beside plain transformers."""
    with progress_bars() as progress:
        result = measuring.bench(inputs or (), output, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_benchmark(result)


@app.command()
@with_flags(CalibrateSettings)
def calibrate(
    inputs: Inputs,
    run: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="RUN",
            help="A run to calibrate for, and to keep the threshold in.",
        ),
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find a threshold for your data. It compares your pairs with shuffled ones."""
    with progress_bars() as progress:
        result = measuring.calibrate(inputs, run, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_calibration(result, run)


@eval_app.command("filter")
@with_flags(EvalSettings)
def eval_filter(
    inputs: Inputs, config: Config = None, as_json: AsJson = False, **options: Any
) -> None:
    """Measure a filter on true texts and wrong ones. It gives the AUC and the share kept."""
    with progress_bars() as progress:
        result = measuring.eval_filter(inputs, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_evaluation(result)


@eval_app.command("labels")
@with_flags(LabelEvalSettings)
def eval_labels(
    inputs: Inputs, config: Config = None, as_json: AsJson = False, **options: Any
) -> None:
    """Measure how many wrong captions get through. It needs captions marked right or wrong."""
    with progress_bars() as progress:
        result = measuring.eval_labels(inputs, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_labels(result)


@eval_app.command("retrieval")
@with_flags(RetrievalEvalSettings)
def eval_retrieval(
    inputs: Inputs, config: Config = None, as_json: AsJson = False, **options: Any
) -> None:
    """Measure a filter's recall. TR finds texts by image, and IR finds images by text."""
    with progress_bars() as progress:
        result = measuring.eval_retrieval(inputs, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_retrieval(result)


@eval_app.command("caption")
@with_flags(CaptionEvalSettings)
def eval_caption(
    inputs: Inputs, config: Config = None, as_json: AsJson = False, **options: Any
) -> None:
    """Measure a captioner's BLEU-4, CIDEr-D and loss."""
    with progress_bars() as progress:
        result = measuring.eval_caption(inputs, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_captioning(result)


@eval_app.command("pseudo-targets")
@with_flags(TargetEvalSettings)
def eval_pseudo_targets(
    pretrained: Annotated[str, typer.Argument(metavar="PRETRAINED", help="Pretraining's output.")],
    inputs: Inputs,
    config: Config = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show what the momentum model would teach. These are its likeliest texts and words."""
    with progress_bars() as progress:
        result = measuring.eval_pseudo_targets(
            pretrained, inputs, config=config, progress=progress, **options
        )
    print_json(result) if as_json else views.show_targets(result)
