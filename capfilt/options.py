"""The settings of `config` as keyword arguments, for type checkers. A test keeps the two alike."""

from collections.abc import Sequence
from typing import TypedDict

from capfilt.config import Decoding, Engine, Format, ItmToken, PathLike, Policy, Precision, Setup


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


class CaptionOptions(DecodingOptions, ReadOptions, WorkerOptions, total=False):
    captioner: PathLike


class MatchOptions(InferenceOptions, total=False):
    itm_token: ItmToken


class ScoreOptions(MatchOptions, ReadOptions, WorkerOptions, total=False):
    filter: PathLike


class SelectOptions(TypedDict, total=False):
    threshold: float
    policy: Policy


class ExportOptions(TypedDict, total=False):
    format: Format | Sequence[Format]
    one_per_image: bool
    text_only: bool
    reencode: bool
    repack: int
    trigger: str
    human: PathLike | Sequence[PathLike]
    human_text_field: str
    human_image_root: PathLike


class Options(
    InputOptions, CaptionOptions, ScoreOptions, SelectOptions, ExportOptions, total=False
):
    pass


class EvalOptions(InputOptions, MatchOptions, total=False):
    filter: PathLike
    threshold: float
    wrong_field: str | Sequence[str]
    limit: int | None
    feature_cache: PathLike
    seed: int


class BenchOptions(InputOptions, DecodingOptions, MatchOptions, total=False):
    captioner: PathLike
    filter: PathLike
    setup: Setup | Sequence[Setup]
    random_weights: bool
    samples: int | None
    baseline_batch_size: int | Sequence[int]


class FinetuneOptions(InputOptions, ModelOptions, total=False):
    adapter: bool
    captioner: PathLike
    rank: int
    epochs: int
    learning_rate: float
    weight_decay: float
    warmup_steps: int
    hard_negatives: float
    validation_share: float
    checkpoint_every: int
    feature_cache: PathLike
    seed: int
