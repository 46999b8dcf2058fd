"""`capfilt pretrain` and `finetune`: a start, a task, the loop, and an export."""

from typing import Any

from capfilt.backends.blip.likelihood import LikelihoodRatio
from capfilt.backends.blip.pixels import place
from capfilt.blip import adapter, finding
from capfilt.blip.export import export_model
from capfilt.blip.huggingface import load_caption_model, read_state
from capfilt.blip.models import Blip, CaptionModel, MatchModel
from capfilt.blip.tokenizer import CAPTION_TOKENS, MATCH_TOKENS, Tokenizer
from capfilt.errors import UsageError
from capfilt.formats.paths import Inputs
from capfilt.settings.training import (
    CaptionerTuningSettings,
    FilterTuningSettings,
    FinetuneSettings,
    PretrainSettings,
    TrainSettings,
)
from capfilt.train import start
from capfilt.train.data.batches import Loader
from capfilt.train.data.corpus import Corpus
from capfilt.train.job import Job
from capfilt.train.loop import Metrics, Task, Trainer
from capfilt.train.tasks.adapter_filter import MatchTask
from capfilt.train.tasks.caption import CaptionTask
from capfilt.train.tasks.joint import JointTask, Objectives
from capfilt.train.tasks.likelihood_weights import fit_fusion


def pretrain(inputs: Inputs, job: Job[PretrainSettings]) -> Metrics:
    settings, corpus = job.settings, Corpus(inputs, job)
    begun = start.for_pretraining(settings, corpus)
    model, tokenizer = begun.model, begun.tokenizer
    aims = Objectives(settings, settings.itc, language=True, distill_mlm=settings.distill_mlm)
    task = JointTask(model, tokenizer, load(model, corpus), settings.max_tokens or 0, aims)
    record = fit(task, job, begun.checkpoints, task.loader.identity)
    if job.ranks.is_first:
        if task.average:
            export_model(task.average.model, tokenizer, job.output / "momentum", record)
        if not model.is_albef:
            export_model(model.captioner(), tokenizer, job.output / "captioner", record)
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
        loader = load(model, corpus)
    task = CaptionTask(model, tokenizer, loader, settings.max_tokens or CAPTION_TOKENS)
    task.prompt = settings.prompt
    if len(tokenizer.words([task.prompt])[0]) + 3 > task.limit:
        raise UsageError(f"--prompt leaves no room in {task.limit} tokens; raise --max-tokens")
    record = fit(task, job, checkpoints, loader.identity)
    if settings.adapter:
        save_adapter(model, job, checkpoints[0], record)
    elif job.ranks.is_first:
        export_model(model, tokenizer, job.output, record)
    return record["metrics"]


def finetune_filter(inputs: Inputs, job: Job[FilterTuningSettings]) -> Metrics:
    settings, corpus = job.settings, Corpus(inputs, job)
    if settings.adapter:
        checkpoint, tokenizer, backbone = frozen_backbone(corpus, job)
        adapted = adapter.attach(backbone, settings.rank, MatchModel)
        pairing = MatchTask(adapted, tokenizer, corpus, job)
        record = fit(pairing, job, [checkpoint], pairing.images)
        fused = {}
        if settings.fuse_likelihood and job.ranks.is_first:
            ratio = LikelihoodRatio(backbone, tokenizer, job.runtime)
            fused["fusion"] = fit_fusion(pairing, ratio)._asdict()
        save_adapter(adapted, job, checkpoint, record, **fused)
        return record["metrics"]
    begun = start.from_whole(settings.filter or settings.captioner, settings.text)
    model, tokenizer, limit = begun.model, begun.tokenizer, settings.max_tokens or MATCH_TOKENS
    model.decoder = None
    task = JointTask(model, tokenizer, load(model, corpus), limit, Objectives(settings))
    record = fit(task, job, begun.checkpoints, task.loader.identity)
    if job.ranks.is_first:
        export_model(model, tokenizer, job.output, record)
    return record["metrics"]


def load(model: Blip, corpus: Corpus) -> Loader:
    """Readies a model that is trained whole, and the data for it."""
    job = corpus.job
    start.ready(model, job)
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
    metrics = Trainer(task, job, [[c.digest for c in checkpoints], data]).fit()
    return {"start": [c.identity for c in checkpoints], "settings": job.recipe, "metrics": metrics}


def save_adapter(
    model: Blip,
    job: Job[FinetuneSettings],
    backbone: finding.Checkpoint,
    record: dict[str, Any],
    **more: object,
) -> None:
    if job.ranks.is_first:
        config = {"backbone": backbone.identity, "rank": job.settings.rank, **more}
        adapter.save_adapter(model, job.output, config | {"training": record})
