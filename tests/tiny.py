"""Small random BLIP checkpoints, written by transformers, in which the image matters."""

import torch
import transformers

WORDS = (
    "a picture of the red green blue yellow black white square photo dog cat on in with and two "
    "big small near ##s ##ing ' s - , ."
)
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
SEP, DEC, ENC = 3, len(VOCABULARY), len(VOCABULARY) + 1
IMAGE_SIZE = 32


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
    # transformers starts the ViT at 1e-10, which would make every image look the same.
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name.lower() and name.endswith("weight"):
                weight.normal_(1, 0.1)
            else:
                weight.normal_(0, weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1)
        if hasattr(model, "text_decoder"):
            model.text_decoder.cls.predictions.bias[SEP] = (
                1  # So that captions end at many lengths.
            )
    model.save_pretrained(folder)
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(VOCABULARY)})
    images = transformers.BlipImageProcessorPil(
        size={"height": IMAGE_SIZE, "width": IMAGE_SIZE}, image_mean=[0.4, 0.5, 0.6]
    )
    transformers.BlipProcessor(images, tokenizer).save_pretrained(folder)
    return folder


def save_captioner(folder, seed=0):
    return save_checkpoint(folder, transformers.BlipForConditionalGeneration, seed)


def save_itm(folder, seed=1, image_width=32):
    return save_checkpoint(folder, transformers.BlipForImageTextRetrieval, seed, image_width)
