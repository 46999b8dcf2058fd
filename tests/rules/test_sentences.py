import pytest

from capfilt.rules import trimming
from capfilt.rules.sentences import MOST_VERDICTS, split, to_judge


@pytest.mark.parametrize(
    "marked",
    [
        "A dog runs. |It is brown! |Is it wet? |Yes",
        "a dog runs. |the sky is blue.",
        "Dr. Lee and J. K. Smith visit St. Paul, e.g. on foot. |They smile.",
        "The U.S. Army flag is 2.5 m wide. |It was made in 1990. |It is red.",
        'A sign says "Stop. Go back." |A car waits.',
        'A sign that says "Stop!" hangs there. |A car waits.',
        'A 5" nail lies there. |A 6" nail lies beside it.',
        "Things:\n1. A dog.\n|2. A cat\n\n|The sky is blue. 42.",
        "The bus has the number 42. |It is green.",
        "一只狗。|天空是蓝色的。",
        "dog, cat, red",
        "",
    ],
)
def test_a_text_is_split_where_its_sentences_end(marked):
    assert split(marked.replace("|", "")) == marked.split("|")


def test_a_very_long_caption_has_a_bounded_number_of_verdicts():
    text = "A dog runs. " * 1000
    assert 1 < len(parts := to_judge(text)) <= MOST_VERDICTS
    assert "".join(parts) == text
    assert to_judge("A dog runs.") == []


def trimmed(caption):
    """Sentences with the word FALSE are false."""
    sentences = split(caption)
    stays = trimming.readable(sentences, ["FALSE" not in one for one in sentences])
    return trimming.joined(sentences, stays) if trimming.is_enough(sentences, stays) else None


@pytest.mark.parametrize(
    ("rest", "left"),
    [
        ("A FALSE cat sits. It is black. Its tail is long. The sky is blue.", "The sky is blue."),
        ("It is FALSE. It has a collar.", "It has a collar."),
        ("A FALSE cat sits. Behind it, a tree grows. Next to her is a pond.", ""),
        ("Two FALSE men sit. One is old. The man next to him smiles.", ""),
        ("A FALSE cat sits. In the sun, they rest.", ""),
        ("A FALSE cat sits. It is a sunny day.", "It is a sunny day."),
        ("A FALSE cat sits. This photo is old.", "This photo is old."),
        ("A FALSE cat sits. Additionally, the sky is blue.", "The sky is blue."),
        ("The sky is blue. The sky is also blue. There is a lawn.", "The sky is blue."),
    ],
)
def test_what_is_left_reads_as_a_caption(rest, left):
    assert trimmed(f"A dog runs on a lawn. {rest}") == f"A dog runs on a lawn. {left}".strip()


def test_a_remark_is_no_caption():
    assert trimmed("A FALSE cat sits on a mat. The FALSE mat is red. The light is soft.") is None
    assert trimmed("A FALSE cat sits. A brown dog runs on a lawn.") == "A brown dog runs on a lawn."
    assert trimmed("This is a FALSE cat. It is black and has a long tail.") is None
    assert trimmed("A dog. The FALSE cat sits.") is None
