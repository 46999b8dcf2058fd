import pytest

import capfilt
from capfilt.backends.answers import CUT_SHORT, EMPTY, ONLY_THOUGHT, REFUSED, from_assistant
from capfilt.backends.blip.captioner import BlipCaptioner
from tests.helpers import captions


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("A dog runs. It is bro", "A dog runs."),
        ("A dog runs. It is brown.", "A dog runs. It is brown."),
        ('A sign says "Stop!" Behind it', 'A sign says "Stop!"'),
        ("A church. It is St. Paul", "A church."),
        ("A man. He is John F. Kenn", "A man."),
        ("A tag. It says 3.", "A tag."),
        ("Built in 1900. It has", "Built in 1900."),
        ("A desk. It holds:\n1. A pen.\n2. A bo", "A desk. It holds: A pen."),
        ("dog, red ball, grass, sunny d", "dog, red ball, grass"),
        ("- dog\n- ball\n- grass\n- sun", "dog, ball, grass"),
        ("犬が走る。それは", "犬が走る。"),
    ],
)
def test_a_caption_at_the_limit_is_cut_back_to_a_whole_sentence(said, kept):
    caption = from_assistant(said, {}, hit_limit=True)
    assert (caption.text, caption.problem) == (kept, None)


@pytest.mark.parametrize(
    ("said", "hit_limit", "problem"),
    [
        (" \n", False, EMPTY),
        ("<think>A dog. Or", True, ONLY_THOUGHT),
        ("Okay, the user wants a caption. I see a dog. Or", True, ONLY_THOUGHT),
        ("Got it, let's look at the picture. A dog is there. Or", True, ONLY_THOUGHT),
        ("A dog, I think.\n</think>\n\n", True, ONLY_THOUGHT),
        ("Hm.</think>A dog that", True, CUT_SHORT),
        ("A dog that", True, CUT_SHORT),
        ("A dog runs over the grass, past a tree, towards a big red ball, and", True, CUT_SHORT),
        ("Sure! Here is a description of the image:", False, EMPTY),
        ("Okay. **I can't** describe this.", False, REFUSED),
        ("I\u2019m sorry, but I can\u2019t help with that.", False, REFUSED),
        ("I cannot describe this image", True, REFUSED),
        ("As an AI language model, I am unable to see.", False, REFUSED),
        ('A sign that says "Sorry, I can\'t".', False, None),
        ("Sorry board game on a table", False, None),
    ],
)
def test_what_is_no_caption_has_a_reason(said, hit_limit, problem):
    assert from_assistant(said, {}, hit_limit).problem == problem


@pytest.mark.parametrize(
    "thinking", ["<think>\nHm.</think>\n\n", "Hm. A cat?\n</think>\n\n", "[THINK]Hm.[/THINK]"]
)
def test_thinking_aloud_is_left_out(thinking):
    assert from_assistant(f"{thinking}A dog.", {}, False).text == "A dog."


def test_an_empty_caption_of_blip_gets_a_row(data, run, models, monkeypatch):
    monkeypatch.setattr(BlipCaptioner, "to_caption", lambda *_: "")
    summary = capfilt.run(data, run, policy="synthetic", threshold=0, **models)
    assert (captions(run, "reason"), summary.pairs_kept) == ([EMPTY] * 15, 0)


def test_blip_takes_max_new_tokens_too(data, run, models):
    capfilt.run(data, run, max_new_tokens=4, threshold=0, **models)
    assert max(len(text.split()) for text in captions(run)) <= 4
    assert CUT_SHORT in captions(run, "reason")
