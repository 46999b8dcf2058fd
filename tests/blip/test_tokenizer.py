import pytest

from capfilt.blip import finding
from capfilt.blip.tokenizer import Tokenizer, join_pieces, normalize
from tests import tiny


@pytest.mark.parametrize(
    ("pieces", "sentence"),
    [
        ("a coin ' s edge", "a coin's edge"),
        ("the dogs ' bowls , full", "the dogs' bowls, full"),
        ("##quet ##te cat with bow ##ties", "cat with bowties"),
        ("a t - shirt at 3 : 30 for $ 1 . 50 .", "a t-shirt at 3:30 for $1.50."),
        ('a sign that says " no parking " ( red )', 'a sign that says "no parking" (red)'),
        ("a sign that reads ' stop ' today", "a sign that reads 'stop' today"),
        ("o ' brien with 1 , 000 cats , 2 dogs", "o'brien with 1,000 cats, 2 dogs"),
        (", a dog", "a dog"),
    ],
)
def test_pieces_become_a_sentence(pieces, sentence):
    assert join_pieces(pieces.split()) == sentence


def test_text_is_normalised_as_in_training():
    assert normalize(' A "Dog" (big)!\nIMG:1.jpg') == "a dog big img 1 jpg"


def test_long_texts_are_cut_and_special_tokens_stay_text(captioner):
    tokenizer = Tokenizer.load(finding.find_captioner(str(captioner)))
    tokens, mask = tokenizer.batch(["dog " * 100, "[SEP] [PAD] [CLS]"], tokenizer.enc, 35)
    assert mask.sum(1).tolist() == [35, 11]
    assert tokens[:, 0].tolist() == [tiny.ENC] * 2
    assert (tokens == tiny.SEP).sum(1).tolist() == [1, 1]
