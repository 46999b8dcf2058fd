"""Every setting, declared once with its default, limits and help. Flags and recipe keys follow."""

import codecs
import difflib
import math
import operator
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from capfilt.errors import UsageError, describe
from capfilt.io.images import PILLOW_MAX_PIXELS

PathLike = str | os.PathLike[str]
Decoding = Literal["nucleus", "beam", "greedy"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
Engine = Literal["local", "ray"]
Setup = Literal["given", "separate", "fast"]
ItmToken = Literal["enc", "cls"]
ExtraScore = Literal["likelihood", "itc"]
Policy = Literal["both", "web-else-synthetic", "best", "web", "synthetic"]
Format = Literal["webdataset", "parquet", "folder", "blip-json", "datacomp"]

AUTO = "auto"
NO_FIELD = "none"
DEFAULT_CAPTIONER = "Salesforce/blip-image-captioning-large"
FAST_IMAGE_SIZE = 224
EXTRA_SCORES: tuple[ExtraScore, ...] = get_args(ExtraScore)
# How the work is done, not what it is: never recorded, and in no fingerprint.
UNRECORDED = ("device", "batch_size", "cuda_graphs", "workers", "engine", "part")
BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le}

T = TypeVar("T")
Group = TypeVar("Group", bound="SettingsGroup")


def setting(default: T, help: str, **bounds: float) -> T:
    return field(default=default, metadata={"help": help, "bounds": bounds})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class SettingsGroup:
    def __post_init__(self) -> None:
        for spec in fields(self):
            value = conform(spec.name, getattr(self, spec.name), spec.type)
            for word, bound in spec.metadata["bounds"].items():
                if value is not None and not BOUNDS[word](value, bound):
                    limit = f"{word.replace('_', ' ')} {bound}"
                    raise UsageError(f"{flag(spec.name)} must be {limit}, not {value}")
            object.__setattr__(self, spec.name, value)

    @classmethod
    def build(cls: type[Group], *layers: Mapping[str, Any]) -> Group:
        """The defaults, overridden by each layer in turn."""
        values: dict[str, Any] = {}
        for layer in layers:
            values |= cls.displaced(values, layer) | dict(layer)
        known = [spec.name for spec in fields(cls)]
        for name in values:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"did you mean '{close[0]}'?" if close else "--help lists the settings"
                raise UsageError(f"unknown setting '{name}'; {hint}")
        return cls(**values)

    @classmethod
    def displaced(cls, earlier: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
        """What `layer` changes without naming it."""
        return {}

    def values_of(self, group: type["SettingsGroup"]) -> dict[str, Any]:
        """The values of those settings that belong to `group`."""
        return {spec.name: getattr(self, spec.name) for spec in fields(group)}


@dataclass(frozen=True)
class ReadSettings(SettingsGroup):
    image_field: str = setting(AUTO, "The tar member or column that holds the image.")
    text_field: str = setting(AUTO, "Where the text is: txt, json.captions, a column, or none.")
    encoding: str = setting("utf-8", "The encoding of text files and manifests.")
    salvage: bool = setting(False, "Keep the readable part of a damaged tar.")
    max_pixels: int = setting(
        120_000_000, "Drop larger images.", at_least=1, at_most=PILLOW_MAX_PIXELS
    )
    max_member_bytes: int = setting(64 * 2**20, "Drop samples with a larger file.", at_least=1)
    max_text_length: int = setting(20_000, "Drop samples with more characters of text.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise UsageError(f"unknown --encoding {self.encoding}; try cp1252 or utf-16") from None


@dataclass(frozen=True)
class InputSettings(ReadSettings):
    image_root: str = setting("", "The folder that a manifest's paths start from, if not its own.")
    shard_size: int = setting(
        1000, "Samples per shard, for folders, manifests and Parquet files.", at_least=1
    )


@dataclass(frozen=True)
class ModelSettings(SettingsGroup):
    device: str = setting(AUTO, "cpu, cuda or cuda:N. CUDA is chosen when present.")
    batch_size: int | None = setting(
        None, "Images per batch: 16 on a CPU; on a GPU, what fits.", at_least=1
    )
    image_size: int | None = setting(
        None, "Pixels a side; the checkpoint's own if unset.", at_least=1, at_most=2048
    )
    precision: Precision = setting("auto", "auto is fp32 on a CPU and bf16 on CUDA.")


@dataclass(frozen=True)
class InferenceSettings(ModelSettings):
    fast: bool = setting(False, "224 px, in the fastest precision that this machine has.")
    cuda_graphs: bool = setting(False, "Decode in a CUDA graph. Not yet run on a GPU.")

    def size_for(self, checkpoint_size: int) -> int:
        fitting = min(FAST_IMAGE_SIZE, checkpoint_size) if self.fast else checkpoint_size
        return self.image_size or fitting


@dataclass(frozen=True)
class CacheSettings(SettingsGroup):
    feature_cache: str = setting("", "A folder to keep the ViT's features in, for the next time.")


@dataclass(frozen=True)
class WorkerSettings(SettingsGroup):
    workers: int | None = setting(
        None, "Processes that each load the models: one per GPU if unset.", at_least=1
    )
    engine: Engine = setting("local", "Where the workers run: on this machine, or on Ray.")
    part: str = setting(
        "", "I/N: caption and score only that part of the shards, as in a job array."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        match = re.fullmatch(r"([0-9]{1,9})/([1-9][0-9]{0,8})", self.part)
        if self.part and not (match and int(match[1]) <= int(match[2])):
            raise UsageError(f"--part must be I/N with I at most N, such as 3/8, not {self.part!r}")

    @property
    def share(self) -> tuple[int, int]:
        """Shards whose index leaves the first as its remainder by the second. Part N is part 0, so
        an array may count from either 0 or 1."""
        index, parts = map(int, (self.part or "0/1").split("/"))
        return index % parts, parts


@dataclass(frozen=True)
class CaptionSettings(InferenceSettings):
    captioner: str = setting(DEFAULT_CAPTIONER, "A hub id or folder of a BLIP captioner.")
    num_captions: int = setting(1, "Captions per image; 0 filters only.", at_least=0, at_most=100)
    decoding: Decoding = setting("nucleus", "How captions are chosen.")
    top_p: float = setting(0.9, "Nucleus: the probability mass sampled from.", above=0, at_most=1)
    top_k: int = setting(50, "Nucleus: the most tokens sampled from; 0 for all.", at_least=0)
    temperature: float = setting(1.0, "Nucleus: higher is more varied.", above=0)
    repetition_penalty: float | None = setting(None, "1.1 for nucleus, else 1, if unset.", above=0)
    num_beams: int = setting(3, "Beam: how many, at least --num-captions.", at_least=2, at_most=100)
    min_length: int = setting(10, "Least tokens, counting the start and the prompt.", at_least=0)
    max_length: int = setting(30, "Most tokens, counting the start and the prompt.", at_least=2)
    prompt: str = setting("a picture of ", "Starts each caption, and is left out of it.")
    seed: int = setting(0, "Seeds the sampling.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_length > self.max_length:
            raise UsageError(
                f"--min-length {self.min_length} is over --max-length {self.max_length}"
            )
        if self.decoding == "greedy" and self.num_captions > 1:
            raise UsageError(
                "greedy decoding has one result; use nucleus or beam for more captions"
            )

    @property
    def penalty(self) -> float:
        return self.repetition_penalty or (1.1 if self.decoding == "nucleus" else 1.0)


@dataclass(frozen=True)
class ScoreSettings(InferenceSettings):
    filter: str = setting("builtin", "builtin, or a hub id or folder of an ITM model or adapter.")
    itm_token: ItmToken = setting("enc", "BLIP's first token: as trained, or as transformers.")


@dataclass(frozen=True)
class ScoringSettings(ScoreSettings):
    extra_score: tuple[ExtraScore, ...] = setting((), "Another score to store. Repeatable.")


@dataclass(frozen=True)
class ThresholdSettings(SettingsGroup):
    threshold: float = setting(0.5, "The least ITM probability kept.", at_least=0, at_most=1)


class Bound(NamedTuple):
    source: str | None
    score: str
    side: Literal["under", "over"]
    """Where a value must not be."""
    value: float

    @staticmethod
    def parse(text: str, side: Literal["under", "over"]) -> "Bound":
        pattern = r"(?:(web|synthetic) *:)? *([^=<>]*[^=<>\s]) *= *([-+]?\d*\.?\d+(?:e[-+]?\d\d?)?)"
        if not (match := re.fullmatch(pattern, text.strip())):
            name = "--at-least" if side == "under" else "--at-most"
            raise UsageError(f"{name} takes NAME=NUMBER, such as similarity=0.28, not {text!r}")
        return Bound(match[1], match[2], side, float(match[3]))


@dataclass(frozen=True)
class SelectSettings(ThresholdSettings):
    policy: Policy = setting("both", "Which of an image's passing texts are kept.")
    web_threshold: float | None = setting(None, "For web texts alone.", at_least=0, at_most=1)
    synthetic_threshold: float | None = setting(None, "For captions alone.", at_least=0, at_most=1)
    keep_fraction: float | None = setting(
        None, "In place of a threshold: the best share of the whole run.", above=0, at_most=1
    )
    best_captions: int = setting(0, "The most captions kept of an image; 0 for all.", at_least=0)
    rank_by: str = setting("itm", "The score that says which is best.")
    at_least: tuple[str, ...] = setting((), "NAME=NUMBER: a floor for a score. Repeatable.")
    at_most: tuple[str, ...] = setting((), "NAME=NUMBER: a ceiling for a score. Repeatable.")
    min_side: int = setting(0, "Drop images with a shorter side, in pixels.", at_least=0)
    max_aspect: float = setting(0.0, "Drop images more elongated; 0 for none.", at_least=0)
    min_words: int = setting(0, "Drop texts with fewer words.", at_least=0)
    keep_other_scripts: bool = setting(False, "Keep, unjudged, texts that the filter can't read.")
    drop_duplicates: bool = setting(False, "Keep one copy of each image file.")
    max_repeats: int = setting(0, "The most copies kept of one text; 0 for all.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.max_aspect < 1:
            raise UsageError("--max-aspect is the long side over the short, so at least 1")
        if "" in self.scores:
            raise UsageError("--rank-by needs the name of a score, such as itm")

    @classmethod
    def displaced(cls, earlier: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
        """A fraction and the thresholds make the same cut, so the later replaces the other."""
        given = {name for name, value in layer.items() if value is not None}
        neither = {"web_threshold": None, "synthetic_threshold": None, "keep_fraction": None}
        if given & {"keep_fraction", "threshold"}:
            return neither | {"threshold": 0.0}
        if given & neither.keys() and earlier.get("keep_fraction"):
            return neither | {"threshold": cls.threshold}
        return {}

    def threshold_for(self, source: str) -> float:
        own = getattr(self, f"{source}_threshold")
        return self.threshold if own is None else own

    @property
    def bounds(self) -> list[Bound]:
        floors = [Bound.parse(text, "under") for text in self.at_least]
        return floors + [Bound.parse(text, "over") for text in self.at_most]

    @property
    def scores(self) -> list[str]:
        """Those that the rules name."""
        return sorted({self.rank_by, *(bound.score for bound in self.bounds)})

    @property
    def compares_shards(self) -> bool:
        return bool(self.drop_duplicates or self.max_repeats or self.keep_fraction)


@dataclass(frozen=True)
class HumanSettings(SettingsGroup):
    human: tuple[str, ...] = setting((), "A trusted dataset to add unfiltered. Repeatable.")
    human_text_field: str = setting(AUTO, "Where the trusted dataset's texts are.")
    human_image_root: str = setting("", "The folder that its manifest's paths start from.")


@dataclass(frozen=True)
class ExportSettings(SettingsGroup):
    format: tuple[Format, ...] = setting(("webdataset",), "What to write. Repeatable.")
    one_per_image: bool = setting(False, "One sample per image, with its texts in flat fields.")
    text_only: bool = setting(False, "Leave the images out.")
    reencode: bool = setting(False, "Make every image a true JPEG.")
    repack: int = setting(0, "Samples per output shard; 0 follows the input's shards.", at_least=0)
    trigger: str = setting("", "A word to put in front of every text written.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.format:
            raise UsageError("no --format to write; give at least one")
        if self.text_only and {"folder", "blip-json"} & set(self.format):
            raise UsageError("--text-only suits the webdataset, parquet and datacomp formats only")


@dataclass(frozen=True)
class Settings(
    ExportSettings,
    HumanSettings,
    SelectSettings,
    WorkerSettings,
    CacheSettings,
    ScoringSettings,
    CaptionSettings,
    InputSettings,
):
    """Everything about a cleaning run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy == "synthetic" and not self.num_captions:
            raise UsageError("--policy synthetic would keep nothing with --num-captions 0")


def conform(name: str, value: Any, kind: Any) -> Any:
    """`value` as the declared type, or an error that says what the setting takes."""
    arguments = get_args(kind)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        values = tuple(conform(name, item, arguments[0]) for item in items if item != "")
        return values if arguments[0] is float else tuple(dict.fromkeys(values))
    if get_origin(kind) is Literal:
        if value not in arguments:
            raise UsageError(f"{flag(name)} must be one of {', '.join(arguments)}, not {value!r}")
        return value
    if type(None) in arguments:
        return None if value is None else conform(name, value, arguments[0])
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        expected = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
        raise UsageError(f"{flag(name)} must be {expected[kind]}, not {value!r}")
    return value


def read_recipe(path: PathLike | None) -> dict[str, Any]:
    """A TOML file's settings. Keys are the flags' names, with dashes or underscores."""
    if path is None:
        return {}
    try:
        recipe = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"can't read the recipe {path} as UTF-8 TOML ({describe(error)})"
        ) from None
    return underscored(recipe)


def underscored(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key.replace("-", "_"): underscored(value) if isinstance(value, dict) else value
        for key, value in table.items()
    }
