"""Assembles a model to train from the weights that are given. The rest start at random."""

import re
from dataclasses import dataclass, replace

import torch
from torch import nn

from capfilt.blip.finding import Checkpoint
from capfilt.blip.huggingface import read_shapes, read_state, require_weights
from capfilt.blip.med import TextConfig, TextTower
from capfilt.blip.models import JointModel
from capfilt.blip.pretrained import State, read_original, with_decoder
from capfilt.blip.tokenizer import Tokenizer
from capfilt.blip.vit import VisionConfig, VisionTower

SHARED_WIDTH = 256
# BERT's standard deviation for new weights, and its width. Narrower layers get a larger one, or
# their signal would fade.
START_SPREAD, START_WIDTH = 0.02, 768
PER_WORD = ("text.words.weight", "language_head.vocabulary.weight", "language_head.vocabulary.bias")


@dataclass(frozen=True)
class Blueprint:
    vision: VisionConfig
    text: TextConfig
    state: State
    """The weights that are at hand."""
    required: list[tuple[Checkpoint, str]]
    """Each source checkpoint, with a pattern for the names of the weights that it must supply."""

    def with_shapes(self, pool: int, tokenizer: Tokenizer) -> "Blueprint":
        tokens = len(tokenizer.bert) if self.text.fusion_from else tokenizer.enc + 1
        text = replace(self.text, vocab_size=max(tokens, self.text.vocab_size))
        return replace(self, vision=replace(self.vision, pool=pool), text=text)


def read_whole(checkpoints: list[Checkpoint]) -> Blueprint:
    """Read the checkpoints that `finding.find_start` has found."""
    first = checkpoints[0]
    if first.kind == "original checkpoint":
        return Blueprint(*read_original(first), [(first, r"(vision|text)\.")])
    state: State = {}
    for checkpoint in checkpoints:
        weights = read_state(checkpoint)
        state = with_decoder(state, weights) if checkpoint.kind == "captioner" else weights
    if "temperature" in first.extras:
        state["temperature"] = torch.tensor(first.extras["temperature"])
    heads = r"language_head\.(dense|norm)" if first.kind == "captioner" else r"itm_head|\w+_proj"
    return Blueprint(*read_shapes(first), state, [(first, rf"(vision|text)\.|{heads}")])


@torch.no_grad()
def assemble(blueprint: Blueprint) -> JointModel:
    state = dict(blueprint.state)
    shared_width = len(state.get("text_projection.bias", range(SHARED_WIDTH)))
    model = JointModel(VisionTower(blueprint.vision), TextTower(blueprint.text), shared_width)
    randomize(model)
    words, vocabulary = (state.get(name) for name in PER_WORD[:2])
    if words is not None and vocabulary is not None and not torch.equal(words, vocabulary):
        model.language_head.vocabulary.weight = nn.Parameter(model.text.words.weight.clone())
    ours = model.state_dict()
    for name in state.keys() & set(PER_WORD):  # BLIP has two more tokens than BERT.
        state[name] = torch.cat([state[name], ours[name][len(state[name]) :]])
    for checkpoint, pattern in blueprint.required:
        require_weights(
            {name: t for name, t in ours.items() if re.match(pattern, name)}, state, checkpoint
        )
    for name, weight in ours.items():
        # Without a decoder at hand, its self-attention starts as the encoder's.
        given = state.get(name, state.get(re.sub(r"^decoder\.", "text.", name)))
        if given is not None:
            weight.copy_(given)
    return model


def randomize(model: JointModel) -> None:
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            width = weight[0].numel() if weight.ndim == 4 else weight.shape[-1]
            weight.normal_(0, START_SPREAD * (START_WIDTH / width) ** 0.5)
        elif name.endswith(".bias"):
            weight.zero_()
