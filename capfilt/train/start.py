"""The model and tokenizer that a training starts from."""

from dataclasses import dataclass, replace

from torch import nn
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from capfilt.backends.blip.pixels import place
from capfilt.blip import finding
from capfilt.blip.joint import Blueprint, assemble, read_whole
from capfilt.blip.med import TextConfig
from capfilt.blip.models import Blip, JointModel
from capfilt.blip.pretrained import HEAD_WIDTH, State, read_text_tower, read_vision_tower
from capfilt.blip.tokenizer import TextFormat, Tokenizer
from capfilt.blip.vit import VisionBlock, VisionConfig
from capfilt.errors import UsageError
from capfilt.settings.training import PretrainSettings, TrainSettings
from capfilt.train.data.corpus import Corpus
from capfilt.train.job import Job

BERT = "google-bert/bert-base-uncased"
PRETRAINING_SIZE = 224
POSITIONS = 512
# A narrow tower still needs several heads, to look at more than one thing.
LEAST_HEADS = 4


@dataclass(frozen=True)
class Start:
    model: JointModel
    tokenizer: Tokenizer
    checkpoints: list[finding.Checkpoint]


def from_whole(name: str, text: str, pool: int = 0, albef_texts: TextFormat = "albef") -> Start:
    """`text` names the tokenizer of an original checkpoint, which has none."""
    checkpoints = finding.find_start(name)
    is_original = checkpoints[0].kind == "original checkpoint"
    if text and not is_original:
        raise UsageError(f"{name} has a text tower and a tokenizer; leave out --text")
    blueprint = read_whole(checkpoints)
    tokenizer = Tokenizer.load(
        finding.find_tower(text or BERT, "text tower") if is_original else checkpoints[0],
        albef_texts if blueprint.text.fusion_from > 0 else "blip",
    )
    blueprint = blueprint.with_shapes(pool or blueprint.vision.pool, tokenizer)
    return Start(assemble(blueprint), tokenizer, checkpoints)


def for_pretraining(
    settings: PretrainSettings, corpus: Corpus, albef_texts: TextFormat = "albef"
) -> Start:
    if not settings.start:
        return from_towers(
            settings, corpus, albef_texts if settings.architecture == "albef" else "blip"
        )
    start = from_whole(settings.start, settings.text, settings.pool, albef_texts)
    if start.model.is_albef != (settings.architecture == "albef"):
        other = "albef" if start.model.is_albef else "blip"
        raise UsageError(f"{settings.start} is not that architecture; give --architecture {other}")
    return start


def from_towers(settings: PretrainSettings, corpus: Corpus, text_format: TextFormat) -> Start:
    state: State = {}
    required = []
    if settings.vision:
        required.append((finding.find_tower(settings.vision, "vision tower"), r"vision\."))
        vision, state = read_vision_tower(required[-1][0])
    else:
        vision = random_vision(settings)
    if settings.text:
        required.append(
            (finding.find_tower(settings.text, "text tower"), r"text\.(?!.*cross_attention)")
        )
        text, weights = read_text_tower(required[-1][0], vision.width)
        state, tokenizer = weights | state, Tokenizer.load(required[-1][0], text_format)
    else:
        text = random_text(settings, vision.width)
        if settings.vocabulary_size:
            tokenizer = Tokenizer.of_commonest_words(
                corpus.some_texts(), settings.vocabulary_size, text_format
            )
        else:
            tokenizer = Tokenizer.load(finding.find_tower(BERT, "text tower"), text_format)
    if settings.architecture == "albef":
        if text.layers < 2:
            raise UsageError("ALBEF needs a text tower of two or more layers")
        text = replace(text, fusion_from=text.layers // 2)
    model = assemble(Blueprint(vision, text, state, required).with_shapes(settings.pool, tokenizer))
    if not settings.image_size:  # DINOv2's own 518 px would take five times as long.
        model.vision.resize(min(vision.image_size, PRETRAINING_SIZE))
    return Start(model, tokenizer, [checkpoint for checkpoint, _ in required])


def random_vision(settings: PretrainSettings) -> VisionConfig:
    width, size = settings.vision_width, settings.image_size or PRETRAINING_SIZE
    if size % settings.patch_size:
        raise UsageError(f"--image-size {size} must be a multiple of --patch-size")
    shape = width, 4 * width, settings.vision_layers, heads(width), size, settings.patch_size
    return VisionConfig(*shape, 1e-6, tuple(OPENAI_CLIP_MEAN), tuple(OPENAI_CLIP_STD))


def random_text(settings: PretrainSettings, image_width: int) -> TextConfig:
    width = settings.text_width
    shape = width, 4 * width, settings.text_layers, heads(width), image_width
    return TextConfig(*shape, vocab_size=0, max_positions=POSITIONS, norm_eps=1e-12)


def heads(width: int) -> int:
    if width % (count := max(LEAST_HEADS, width // HEAD_WIDTH)):
        raise UsageError(f"a width of {width} can't be split into {count} heads; try {HEAD_WIDTH}s")
    return count


def prepare_for_training(model: Blip, job: Job[TrainSettings]) -> None:
    """Put the model on its device, in fp32 and at its image size, and turn dropout on."""
    settings = job.settings
    place(model, replace(job.runtime, precision="fp32")).requires_grad_(True)
    model.vision.requires_grad_(not settings.freeze_vision)
    set_dropout(model, settings.dropout)
    blocks = [block for block in model.modules() if isinstance(block, VisionBlock)]
    for depth, block in enumerate(() if settings.freeze_vision else blocks):
        block.drop_path = settings.drop_path * depth / max(1, len(blocks) - 1)


def set_dropout(model: nn.Module, share: float) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = share
