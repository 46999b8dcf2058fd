"""Small random BLIP checkpoints, written by transformers, in which the image matters."""

import json
import shutil

import torch
import transformers

from capfilt.backends.ensemble.recipe import Recipe

WORDS = (
    "a picture of the red green blue yellow black white square photo dog cat on in with and two "
    "big small near ##s ##ing ' s - , ."
)
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
SEP, DEC, ENC = 3, len(VOCABULARY), len(VOCABULARY) + 1
IMAGE_SIZE = 32


# Pretraining's settings for a model as small as these.
PRETRAINING = {
    "image_size": 16,
    "patch_size": 8,
    "vision_width": 16,
    "vision_layers": 1,
    "text_width": 32,
    "text_layers": 2,
    "vocabulary_size": 20,
    "queue_size": 10,
    "batch_size": 4,
    "steps": 6,
    "warmup_steps": 2,
    "learning_rate": 3e-3,
    "device": "cpu",
}
ENSEMBLE_WEIGHTS = {
    "english": {"bias": 0.5, "itc": 2, "blip_itm": 1},
    "chinese": {"bias": 1.5, "itc": 2},
    "foreign": {"bias": 1, "itc": 3},
    "blip": {"bias": 4, "itc": 1, "blip_itm": 0.5, "log_probability": 0.1, "prior": 0.01}
    | {"counts": -1, "word_pieces": -0.2},
}
TOWER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


@torch.no_grad()
def randomize(model):
    """transformers starts the ViT at 1e-10, which would make every image look the same."""
    for name, weight in model.named_parameters():
        if "norm" in name.lower() and name.endswith("weight"):
            weight.normal_(1, 0.1)
        else:
            weight.normal_(0, weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1)
    return model.eval()


def bert_tokenizer():
    return transformers.BertTokenizer(vocab={word: i for i, word in enumerate(VOCABULARY)})


def save_ensemble(folder, itm, contrastive):
    Recipe(str(itm), str(contrastive), ENSEMBLE_WEIGHTS).save(folder)
    return folder


def save_tower(folder, kind):
    """`vit`, `dinov2` or `bert`. Returns transformers' own model."""
    torch.manual_seed(0)
    images = {"image_size": IMAGE_SIZE, "patch_size": 8}
    if kind == "vit":
        config = transformers.ViTConfig(intermediate_size=64, **images, **TOWER)
        model = transformers.ViTForImageClassification(config)
    elif kind == "dinov2":
        model = transformers.Dinov2Model(transformers.Dinov2Config(**images, **TOWER))
    else:
        config = transformers.BertConfig(vocab_size=len(VOCABULARY), intermediate_size=64, **TOWER)
        model = transformers.BertForMaskedLM(config)
        bert_tokenizer().save_pretrained(folder)
    randomize(model).save_pretrained(folder)
    return model


def save_checkpoint(folder, model_class, seed, image_width=48):
    config = transformers.BlipConfig(
        text_config={
            "vocab_size": ENC + 1,
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "max_position_embeddings": 64,
            "bos_token_id": DEC,
            "sep_token_id": SEP,
        },
        vision_config={
            "hidden_size": image_width,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "image_size": IMAGE_SIZE,
            "patch_size": 8,
        },
        image_text_hidden_size=16,
    )
    torch.manual_seed(seed)
    model = model_class(config).eval()
    randomize(model)
    with torch.no_grad():
        if hasattr(model, "text_decoder"):
            model.text_decoder.cls.predictions.bias[SEP] = (
                1  # So that captions end at many lengths.
            )
    model.save_pretrained(folder)
    images = transformers.BlipImageProcessorPil(
        size={"height": IMAGE_SIZE, "width": IMAGE_SIZE}, image_mean=[0.4, 0.5, 0.6]
    )
    transformers.BlipProcessor(images, bert_tokenizer()).save_pretrained(folder)
    return folder


def save_captioner(folder, seed=0):
    return save_checkpoint(folder, transformers.BlipForConditionalGeneration, seed)


def save_brief_copy(folder, captioner):
    """The same weights, with lengths as `capfilt finetune` would record them for short texts."""
    file = shutil.copytree(captioner, folder) / "config.json"
    extras = {"decoding": {"min_length": 7, "max_length": 11}}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"capfilt": extras}))
    return folder


def save_itm(folder, seed=1, image_width=32):
    return save_checkpoint(folder, transformers.BlipForImageTextRetrieval, seed, image_width)
