"""`capfilt pretrain` and `finetune`: each loads a model, trains it on a task, and saves it."""

from typing import Any

from capfilt.backends.blip.likelihood import LikelihoodRatio
from capfilt.backends.blip.pixels import place
from capfilt.blip import adapter, finding
from capfilt.blip.export import export_model
from capfilt.blip.huggingface import load_caption_model, read_state
from capfilt.blip.models import Blip, CaptionModel, MatchModel
from capfilt.blip.tokenizer import CAPTION_TOKENS, MATCH_TOKENS, Tokenizer
from capfilt.errors import UsageError
from capfilt.io.damage import parsed
from capfilt.io.hub import ADAPTER_CONFIG
from capfilt.readers.paths import Inputs
from capfilt.settings.training import (
    CaptionerTuningSettings,
    FilterTuningSettings,
    FinetuneSettings,
    PretrainSettings,
    TrainSettings,
)
from capfilt.train import start, verdict
from capfilt.train.data.batches import Loader
from capfilt.train.data.corpus import Corpus
from capfilt.train.job import Job
from capfilt.train.loop import Metrics, Task, Trainer
from capfilt.train.resuming import Origin
from capfilt.train.tasks.adapter_filter import MatchTask
from capfilt.train.tasks.caption import CaptionTask, suitable_decoding
from capfilt.train.tasks.joint import ALONE, JointTask, Objectives
from capfilt.train.tasks.likelihood_weights import fit_fusion
from capfilt.train.tasks.whole_filter import FilterTask


def pretrain(inputs: Inputs, job: Job[PretrainSettings]) -> Metrics:
    settings, corpus = job.settings, Corpus(inputs, job)
    begun = start.for_pretraining(settings, corpus, job.method.albef_texts)
    model, tokenizer = begun.model, begun.tokenizer
    aims = Objectives(settings, settings.itc, language=True, distill_mlm=settings.distill_mlm)
    task = JointTask(
        model, tokenizer, prepare_whole_model(model, corpus), settings.max_tokens or 0, aims
    )
    record = fit(task, job, begun.checkpoints, task.loader.identity)
    if job.ranks.is_first:
        if task.average:
            export_model(task.average.model, tokenizer, job.output / "momentum", record)
        if not model.is_albef:
            decoding = suitable_decoding(task, prompt="")
            export_model(model.captioner(), tokenizer, job.output / "captioner", record, decoding)
        export_model(model, tokenizer, job.output / "filter", record)
    return record["metrics"]


def finetune_captioner(inputs: Inputs, job: Job[CaptionerTuningSettings]) -> Metrics:
    settings, corpus = job.settings, Corpus(inputs, job)
    if settings.adapter:
        checkpoint, tokenizer, backbone = frozen_backbone(corpus, job)
        model, checkpoints = adapter.attach(backbone, settings.rank, CaptionModel), [checkpoint]
        start.set_dropout(model, settings.dropout)
        loader = Loader(corpus, model.vision.config.image_size)
    else:
        begun = start.from_whole(settings.captioner, settings.text)
        if begun.model.is_albef:
            raise UsageError(f"{settings.captioner} is an ALBEF model, which has no decoder")
        model, tokenizer, checkpoints = begun.model.captioner(), begun.tokenizer, begun.checkpoints
        loader = prepare_whole_model(model, corpus)
    task = CaptionTask(model, tokenizer, loader, settings.max_tokens or CAPTION_TOKENS)
    task.prompt = settings.prompt
    if len(tokenizer.words([task.prompt])[0]) + 3 > task.limit:
        raise UsageError(f"--prompt leaves no room in {task.limit} tokens; raise --max-tokens")
    decoding = suitable_decoding(task, task.prompt)
    record = fit(task, job, checkpoints, loader.identity)
    if settings.adapter:
        save_adapter(model, job, checkpoints[0], record, decoding=decoding)
    elif job.ranks.is_first:
        export_model(model, tokenizer, job.output, record, decoding)
    return record["metrics"]


def finetune_filter(inputs: Inputs, job: Job[FilterTuningSettings]) -> Metrics:
    settings, corpus = job.settings, Corpus(inputs, job)
    if settings.adapter:
        checkpoint, tokenizer, backbone = frozen_backbone(corpus, job)
        adapted = adapter.attach(backbone, settings.rank, MatchModel)
        pairing = MatchTask(adapted, tokenizer, corpus, job)
        record = fit(pairing, job, [checkpoint], pairing.images)
        if not (settings.fuse_likelihood and is_saved(job, record)):
            # Save it now, as it is useful even if the fusion fails.
            save_adapter(adapted, job, checkpoint, record)
        if settings.fuse_likelihood and job.ranks.is_first:
            fusion = fit_fusion(pairing, LikelihoodRatio(backbone, tokenizer, job.runtime))
            save_adapter(adapted, job, checkpoint, record, fusion=fusion._asdict())
        return record["metrics"]
    begun = start.from_whole(
        settings.filter or settings.captioner, settings.text, 0, job.method.albef_texts
    )
    model, tokenizer, limit = begun.model, begun.tokenizer, settings.max_tokens or MATCH_TOKENS
    model.decoder = None
    aims = Objectives(settings, peers=job.ranks if job.method.shares_negatives else ALONE)
    task = FilterTask(model, tokenizer, prepare_whole_model(model, corpus), limit, aims)
    record = fit(task, job, begun.checkpoints, task.loader.identity)
    if job.ranks.is_first:
        export_model(model, tokenizer, job.output, record)
    return record["metrics"]


def prepare_whole_model(model: Blip, corpus: Corpus) -> Loader:
    """Prepare a model whose own weights are trained, and return the loader of its data."""
    job = corpus.job
    start.prepare_for_training(model, job)
    frozen = job.settings.freeze_vision
    corpus.survey(job.feature_cache(model.vision, model.state_dict(), "fp32") if frozen else None)
    return Loader(corpus, model.vision.config.image_size)


def frozen_backbone(
    corpus: Corpus, job: Job[FinetuneSettings]
) -> tuple[finding.Checkpoint, Tokenizer, CaptionModel]:
    checkpoint = finding.expect(
        finding.find_captioner(job.settings.captioner), "a whole one", "captioner"
    )
    tokenizer, model = (
        Tokenizer.load(checkpoint),
        place(load_caption_model(checkpoint), job.runtime),
    )
    corpus.survey(job.feature_cache(model.vision, read_state(checkpoint), job.runtime.precision))
    return checkpoint, tokenizer, model


def fit(
    task: Task[Any], job: Job[TrainSettings], checkpoints: list[finding.Checkpoint], data: object
) -> dict[str, Any]:
    """Train, and return the record that goes with the weights."""
    metrics = Trainer(task, job, Origin([c.digest for c in checkpoints], data)).fit()
    if metrics["step"] <= job.settings.warmup_steps:
        job.warn(
            f"the warm-up never ended: it takes {job.settings.warmup_steps:,} steps, and there "
            f"were {metrics['step']:,}; raise --epochs or --steps, or lower --warmup-steps"
        )
    for doubt in verdict.doubts(metrics):
        job.warn(doubt)
    return {"start": [c.identity for c in checkpoints], "settings": job.recipe, "metrics": metrics}


def is_saved(job: Job[FinetuneSettings], record: dict[str, Any]) -> bool:
    saved = parsed(job.output / ADAPTER_CONFIG, lambda config: config["training"]["metrics"])
    return saved == record["metrics"]


def save_adapter(
    model: Blip,
    job: Job[FinetuneSettings],
    backbone: finding.Checkpoint,
    record: dict[str, Any],
    **more: object,
) -> None:
    if job.ranks.is_first:
        config = {"backbone": backbone.identity, "rank": job.settings.rank}
        config |= {name: value for name, value in more.items() if value}
        adapter.save_adapter(model, job.output, config | {"training": record})
