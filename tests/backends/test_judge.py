import pytest
import torch
import transformers

from capfilt import Filter, UsageError
from capfilt.backends.judge.question import plain_question
from capfilt.backends.judge.specs import LocalJudgeSpec
from capfilt.io import hub
from capfilt.settings.run import BackendSettings
from tests.helpers import picture
from tests.tiny_transformers import INTERNVL, QWEN

TEXTS = ["a red dog .", "a big red cat on the square in the photo .", "a cat .", "a b c", "two"]


def load(folder):
    settings = BackendSettings.build({"device": "cpu", "precision": "fp32"})
    return LocalJudgeSpec(str(folder), settings, hub.find(str(folder))).load()


@pytest.mark.parametrize(
    "name", ["llava", "smolvlm", "sliding", "recurrent", "mllama", QWEN, INTERNVL]
)
def test_the_odds_are_those_of_plain_transformers_from_one_encoding(family, name):
    folder = family(f"{name}-judge")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False
    yes, no = processor.tokenizer.convert_tokens_to_ids(["Yes", "No"])

    def alone(image, text):
        parts = [{"type": "image", "image": image}, {"type": "text", "text": plain_question(text)}]
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": parts}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"crop_to_patches": False} if name == "internvl" else {},
        )
        logits = model(**inputs).logits[0, -1]
        return (logits[yes] - logits[no]).item()

    judge, encoded = load(folder), []
    patches = next(m for m in judge.model.modules() if isinstance(m, torch.nn.modules.conv._ConvNd))
    with patches.register_forward_pre_hook(lambda *_: encoded.append(1)):
        for image in picture(0, (60, 30)), picture(1, (90, 200)):
            expected = [alone(image, text) for text in TEXTS]
            assert judge.log_odds(image, TEXTS) == pytest.approx(expected, abs=1e-4)
    assert len(encoded) == 2 * (len(TEXTS) if name == "mllama" else 1)


def test_a_model_that_cannot_be_asked_is_refused(family):
    with pytest.raises(UsageError, match="a model with a chat template"):
        load(family("git"))
    with pytest.raises(UsageError, match="no tokens for Yes and No"):
        load(family("llava"))


def test_control_tokens_in_a_text_stay_text(family):
    texts = ["a <image> </s> dog", "a < image> < /s> dog"]
    [[given, disarmed]] = Filter.load(family("llava-judge")).score(picture(0), texts)
    assert given == pytest.approx(disarmed)
