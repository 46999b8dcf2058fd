"""Small random models of other families than BLIP, each saved with its own kind of processor."""

from importlib.util import find_spec

import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.tiny import WORDS, randomize

SPECIAL = ["<pad>", "<s>", "</s>", "<unk>", "<image>"]
PAD, BOS, EOS, _, IMAGE = range(5)
SIDE = {"height": 16, "width": 16}
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = TOWER | {"image_size": 16, "patch_size": 8}
TOKENS = {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
CHAT = (
    "{% for message in messages %}{% for piece in message['content'] %}"
    "{{ '<image>' if piece['type'] == 'image' else piece['text'] }} {% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}two{% endif %}"
)
QWEN, INTERNVL = (
    pytest.param(name, marks=pytest.mark.skipif(not find_spec("torchvision"), reason="torchvision"))
    for name in ("qwen", "internvl")
)


def tokenizer(template="$A", more=(), **named):
    words = [*SPECIAL, *more, *(word for word in WORDS.split() if "#" not in word), "!", "?"]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", BOS), ("</s>", EOS)]
    )
    core.add_special_tokens([*SPECIAL, *more])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        **dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), SPECIAL, strict=False)),
        **named,
    )


def squares(**options):
    return hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=SIDE, **options)


def llama(words, kind="llama"):
    return TOWER | TOKENS | {"model_type": kind, "vocab_size": len(words), "num_key_value_heads": 2}


def llava(chat=CHAT, **text):
    words = tokenizer("<s> $A", extra_special_tokens={"image_token": "<image>"})
    config = hf.LlavaConfig(
        vision_config=VISION,
        text_config=llama(words) | text,
        image_token_index=IMAGE,
        vision_feature_layer=-1,
    )
    options = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = hf.LlavaProcessor(squares(), words, patch_size=8, chat_template=chat, **options)
    return hf.LlavaForConditionalGeneration(config), processor


def joycaption():
    """Its template takes the content as a string, and places the image itself."""
    return llava("<image> {{ messages[0]['content'].replace('<image>', '') }} two")


def sliding():
    """As in Gemma 3, a layer sees only the last few tokens."""
    layers = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    return llava(model_type="gemma3_text", sliding_window=6, head_dim=16, **layers)


def recurrent():
    """As in Qwen 3.5, a layer keeps a state in place of keys and values."""
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    heads = {f"linear_num_{kind}_heads": 2 for kind in ("key", "value")}
    return llava(model_type="qwen3_5_text", **layers, **heads)


def mllama():
    """Its text attends to the image in layers of their own."""
    words = tokenizer(more=["<|image|>", "<|python_tag|>"])
    text = llama(words, "mllama_text_model") | {"num_hidden_layers": 2}
    vision = VISION | {"attention_heads": 2, "num_global_layers": 1, "vision_output_dim": 64}
    config = hf.MllamaConfig(
        vision_config=vision | {"intermediate_layers_indices": [0]},
        text_config=text | {"cross_attention_layers": [1]},
        image_token_index=5,
    )
    images, chat = hf.MllamaImageProcessorPil(size=SIDE), CHAT.replace("<image>", "<|image|>")
    return hf.MllamaForConditionalGeneration(config), hf.MllamaProcessor(images, words, chat)


def paligemma():
    words = tokenizer(extra_special_tokens={"image_token": "<image>"})
    images = hf.SiglipImageProcessorPil(size=SIDE, image_seq_length=4)
    processor = hf.PaliGemmaProcessor(images, words)  # It adds its tokens to `words`.
    config = hf.PaliGemmaConfig(
        vision_config=VISION | {"model_type": "siglip_vision_model", "vision_use_head": False},
        text_config=llama(words, "gemma") | {"head_dim": 16},
        image_token_index=IMAGE,
        projection_dim=32,
    )
    return hf.PaliGemmaForConditionalGeneration(config), processor


def internvl():
    """Its processor needs torchvision."""
    marks = {"start_image": "<img>", "end_image": "</img>", "video": "<video>"}
    named = {f"{role}_token": mark for role, mark in (marks | {"context_image": "<image>"}).items()}
    words = tokenizer(more=list(marks.values()), extra_special_tokens=named)
    config = hf.InternVLConfig(
        vision_config=VISION, text_config=llama(words, "qwen2"), image_token_id=IMAGE
    )
    images, videos = hf.GotOcr2ImageProcessor(size=SIDE), hf.InternVLVideoProcessor()
    processor = hf.InternVLProcessor(images, words, videos, image_seq_length=1, chat_template=CHAT)
    return hf.InternVLForConditionalGeneration(config), processor


def smolvlm():
    marks = ["<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    words = tokenizer(more=marks + tiles)
    config = hf.Idefics3Config(
        vision_config=VISION,
        text_config=llama(words),
        image_token_id=IMAGE,
        scale_factor=2,
        pad_token_id=PAD,
    )
    images = hf.Idefics3ImageProcessorPil(
        size={"longest_edge": 32}, max_image_size={"longest_edge": 16}
    )
    processor = hf.Idefics3Processor(images, words, image_seq_len=1, chat_template=CHAT)
    return hf.Idefics3ForConditionalGeneration(config), processor


def blip2():
    words = tokenizer("<s> $A")
    text = llama(words, "opt") | {"ffn_dim": 32, "word_embed_proj_dim": 32}
    config = hf.Blip2Config(
        vision_config=VISION,
        qformer_config=TOWER,
        text_config=text,
        num_query_tokens=2,
        image_token_index=IMAGE,
    )
    processor = hf.Blip2Processor(hf.BlipImageProcessorPil(size=SIDE), words, num_query_tokens=2)
    return hf.Blip2ForConditionalGeneration(config), processor


def git():
    words = tokenizer("<s> $A </s>", cls_token="<s>")
    config = hf.GitConfig(vision_config=VISION, vocab_size=len(words), **TOWER, **TOKENS)
    return hf.GitForCausalLM(config), hf.GitProcessor(squares(), words)


def florence2():
    words = tokenizer(extra_special_tokens={"image_token": "<image>"})
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    text = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in halves.items()}
    text |= TOKENS | {"d_model": 32, "vocab_size": len(words), "decoder_start_token_id": EOS}
    stage = {"depths": 1, "patch_size": 7, "patch_stride": 8, "patch_padding": 3, "embed_dim": 16}
    stage |= {"patch_prenorm": False, "num_heads": 2, "num_groups": 2}
    vision = {name: [value] for name, value in stage.items()} | {
        "window_size": 2,
        "projection_dim": 32,
    }
    config = hf.Florence2Config(text_config=text, vision_config=vision, image_token_id=IMAGE)
    return hf.Florence2ForConditionalGeneration(config), hf.Florence2Processor(
        squares(image_seq_length=5), words
    )


def qwen():
    """Its processor needs torchvision."""
    words = tokenizer(more=["<|image_pad|>", "<|video_pad|>", "<|vision_start|>"])
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    config = hf.Qwen2VLConfig(
        text_config=llama(words, "qwen2_vl_text") | {"rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2},
        image_token_id=5,
        video_token_id=6,
        vision_start_token_id=7,
    )
    chat = CHAT.replace("<image>", "<|vision_start|><|image_pad|>")
    processor = hf.Qwen2VLProcessor(
        hf.Qwen2VLImageProcessor(), words, hf.Qwen2VLVideoProcessor(), chat_template=chat
    )
    return hf.Qwen2VLForConditionalGeneration(config), processor


def clip():
    words = tokenizer("<s> $A </s>")
    text = TOWER | TOKENS | {"vocab_size": len(words), "max_position_embeddings": 12}
    config = hf.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=8)
    return hf.CLIPModel(config), hf.CLIPProcessor(squares(), words)


def siglip():
    """Its vocabulary is as large as a multilingual one."""
    text = TOWER | TOKENS | {"vocab_size": 100_000, "max_position_embeddings": 12}
    config = hf.SiglipConfig(text_config=text, vision_config=VISION)
    words = tokenizer("$A </s>", model_input_names=["input_ids"])
    return hf.SiglipModel(config), hf.SiglipProcessor(hf.SiglipImageProcessorPil(size=SIDE), words)


def naflex():
    """SigLIP 2 for pictures of any shape."""
    words = tokenizer("$A </s>", model_input_names=["input_ids"])
    text = TOWER | TOKENS | {"vocab_size": len(words), "max_position_embeddings": 12}
    vision = TOWER | {"patch_size": 8, "num_patches": 16}
    images = hf.Siglip2ImageProcessorPil(patch_size=8, max_num_patches=16)
    model = hf.Siglip2Model(hf.Siglip2Config(text_config=text, vision_config=vision))
    return model, hf.Siglip2Processor(images, words)


def save(family, folder):
    """A name such as `llava-judge` gives that family with words for yes and no."""
    torch.manual_seed(0)
    model, processor = globals()[family.removesuffix("-judge")]()
    randomize(model)
    if head := model.get_output_embeddings():
        head.weight.data[: len(SPECIAL)] *= 0.1  # Or a tied head would only repeat its start token.
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    if family.endswith("-judge"):
        words = (path := folder / "tokenizer.json").read_text()
        path.write_text(words.replace('"!":', '"Yes":').replace('"?":', '"No":'))
    return folder
