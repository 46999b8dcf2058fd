import pytest

from capfilt.cli.views import show_decisions
from capfilt.display import pieces


def marked(original, text):
    return " ".join(f"[{p.text}]" if p.removed else p.text for p in pieces(original, text))


@pytest.mark.parametrize(
    ("original", "text", "expected"),
    [
        (None, "A dog.", "A dog."),
        ("A dog.", "A dog.", "A dog."),
        ("click here", None, "[click here]"),
        (None, None, ""),
        ("A dog. It flies. It is red.", "A dog.", "A dog. [It flies. It is red.]"),
        (
            "A cat sits. The dog is red. The dog is big.",
            "A cat sits. The dog is big.",
            "A cat sits. [The dog is red.] The dog is big.",
        ),
        ('It says "Go." A 2.5 m wall.', "A 2.5 m wall.", '[It says "Go."] A 2.5 m wall.'),
        ("A dog\nA cat\n\nA hen", "A dog\nA hen", "A dog [A cat] A hen"),
        ("一只狗。一只猫。", "一只猫。", "[一只狗。] 一只猫。"),
        ("A barn - Stock Photo", "A barn", "A barn [- Stock Photo]"),
        ("Tom &amp; Jo", "Tom & Jo", "Tom [&amp;] & Jo"),
    ],
)
def test_what_was_removed_stands_where_it_stood(original, text, expected):
    assert marked(original, text) == expected


def test_show_marks_what_was_removed_even_without_colours(capsys):
    row = {"shard": "a", "position": 0, "key": "k", "source": "synthetic", "itm": 0.9}
    row |= {"kept": True, "reason": None, "text": "[b]A dog.", "original": "[b]A dog. It flies."}
    show_decisions([row], 1)
    assert "[b]A dog. [-It flies.-]" in capsys.readouterr().out
