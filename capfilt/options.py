"""The settings as keyword arguments, for type checkers. A test keeps the two alike."""

from collections.abc import Sequence
from typing import TypedDict

from capfilt.config import (
    Decoding,
    Engine,
    ExtraScore,
    Format,
    ItmToken,
    PathLike,
    Policy,
    Precision,
    Setup,
)
from capfilt.settings.training import Architecture


class ReadOptions(TypedDict, total=False):
    image_field: str
    text_field: str
    encoding: str
    salvage: bool
    max_pixels: int
    max_member_bytes: int
    max_text_length: int


class InputOptions(ReadOptions, total=False):
    image_root: PathLike
    shard_size: int


class ModelOptions(TypedDict, total=False):
    device: str
    batch_size: int | None
    image_size: int | None
    precision: Precision


class InferenceOptions(ModelOptions, total=False):
    fast: bool
    cuda_graphs: bool


class CacheOptions(TypedDict, total=False):
    feature_cache: PathLike


class WorkerOptions(TypedDict, total=False):
    workers: int | None
    engine: Engine
    part: str


class DecodingOptions(InferenceOptions, total=False):
    num_captions: int
    decoding: Decoding
    top_p: float
    top_k: int
    temperature: float
    repetition_penalty: float | None
    num_beams: int
    min_length: int
    max_length: int
    prompt: str
    seed: int


class CaptionOptions(DecodingOptions, ReadOptions, WorkerOptions, CacheOptions, total=False):
    captioner: PathLike


class MatchOptions(InferenceOptions, total=False):
    itm_token: ItmToken


class ScoreOptions(MatchOptions, ReadOptions, WorkerOptions, CacheOptions, total=False):
    filter: PathLike
    extra_score: ExtraScore | Sequence[ExtraScore]


class SelectOptions(TypedDict, total=False):
    threshold: float
    policy: Policy
    web_threshold: float | None
    synthetic_threshold: float | None
    keep_fraction: float | None
    best_captions: int
    rank_by: str
    at_least: str | Sequence[str]
    at_most: str | Sequence[str]
    min_side: int
    max_aspect: float
    min_words: int
    keep_other_scripts: bool
    drop_duplicates: bool
    max_repeats: int


class HumanOptions(TypedDict, total=False):
    human: PathLike | Sequence[PathLike]
    human_text_field: str
    human_image_root: PathLike


class ExportOptions(HumanOptions, total=False):
    format: Format | Sequence[Format]
    one_per_image: bool
    text_only: bool
    reencode: bool
    repack: int
    trigger: str


class Options(
    InputOptions, CaptionOptions, ScoreOptions, SelectOptions, ExportOptions, total=False
):
    pass


class TestSetOptions(InputOptions, CacheOptions, total=False):
    limit: int | None


class EvalOptions(TestSetOptions, MatchOptions, total=False):
    filter: PathLike
    threshold: float
    wrong_field: str | Sequence[str]
    pair_field: str | Sequence[str]
    seed: int


class CalibrateOptions(TestSetOptions, MatchOptions, total=False):
    filter: PathLike
    rate: float
    seed: int


class RetrievalEvalOptions(TestSetOptions, MatchOptions, total=False):
    filter: PathLike
    rerank: int


class CaptionEvalOptions(TestSetOptions, DecodingOptions, total=False):
    captioner: PathLike


class TargetEvalOptions(TestSetOptions, ModelOptions, total=False):
    show: int
    seed: int


class BenchOptions(InputOptions, DecodingOptions, MatchOptions, total=False):
    captioner: PathLike
    filter: PathLike
    setup: Setup | Sequence[Setup]
    random_weights: bool
    samples: int | None
    baseline_batch_size: int | Sequence[int]


class TrainOptions(InputOptions, ModelOptions, CacheOptions, HumanOptions, total=False):
    accumulate: int
    epochs: int
    steps: int | None
    learning_rate: float | None
    weight_decay: float
    warmup_steps: int
    epoch_decay: float | None
    gradient_checkpointing: bool
    validation_share: float
    checkpoint_every: int
    tensorboard: bool
    seed: int
    input_weight: Sequence[float]
    shuffle_buffer: int
    max_tokens: int | None
    freeze_vision: bool
    augment: bool
    least_crop: float
    dropout: float
    drop_path: float


class MatchingOptions(TypedDict, total=False):
    momentum: float
    queue_size: int
    distill_itc: bool
    distill_weight: float
    ramp_epochs: float
    hard_negatives: float | None


class PretrainOptions(TrainOptions, MatchingOptions, total=False):
    architecture: Architecture
    start: PathLike
    vision: PathLike
    text: PathLike
    vision_width: int
    vision_layers: int
    patch_size: int
    text_width: int
    text_layers: int
    vocabulary_size: int
    pool: int
    itc: bool
    distill_mlm: bool


class FinetuneOptions(TrainOptions, total=False):
    captioner: PathLike
    text: PathLike
    adapter: bool
    rank: int


class CaptionerTuningOptions(FinetuneOptions, total=False):
    prompt: str


class FilterTuningOptions(FinetuneOptions, MatchingOptions, total=False):
    filter: PathLike
    web_style: float
    edits: bool
    fuse_likelihood: bool


class BootstrapOptions(HumanOptions, CacheOptions, total=False):
    web: PathLike | Sequence[PathLike]
    text_field: str
    test: PathLike | Sequence[PathLike]
    test_text_field: str
    device: str
    seed: int
