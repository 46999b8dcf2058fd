import pytest

from capfilt.reviewing.changes import Change
from capfilt.reviewing.words import pattern


@pytest.mark.parametrize(
    ("word", "text", "is_found"),
    [
        ("man", "A Man's hat", True),
        ("man", "a woman", False),
        ("hair", "long_hair", False),
        ("caf", "café", False),
        ("cafe", "cafe\u0301", False),
        ("कम", "कमी", False),
        ("猫", "黒い猫です", True),
        ("cat", "黒いcatです", True),
        ("c++", "in C++, too", True),
        ("a.c", "abc", False),
    ],
)
def test_a_word_is_found_only_whole(word, text, is_found):
    assert bool(pattern(word).search(text)) == is_found


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        ({"find": "man", "replace": "boy"}, "Man and woman, man man", "Boy and woman, boy boy"),
        ({"find": "US", "replace": "USA"}, "us in the US", "us in the USA"),
        ({"find": "iphone", "replace": "iPhone"}, "an Iphone", "an iPhone"),
        ({"find": "dog", "replace": "dog"}, "a Dog", "a dog"),
        ({"find": "a b", "replace": r"\1 $0"}, "a\nb", r"\1 $0"),
        ({"find": "red", "replace": ""}, "a red car", "a car"),
        ({"remove": "red"}, "red red car, red, old red, a red.", "car, old, a."),
        ({"remove": "red"}, "sky,red,sea", "sky,sea"),
        ({"remove": "red"}, "Red.", ""),
        ({"remove": "red"}, " bored  ,", " bored  ,"),
        ({"remove": "猫"}, "黒い猫です", "黒いです"),
        ({"add": "outdoors"}, "A dog runs.", "A dog runs outdoors."),
        ({"add": "dog"}, "A Dog runs.", "A Dog runs."),
        ({"add": "sks", "front": True}, "dog", "sks dog"),
        ({"add_tag": "red"}, "red car, sky", "red car, sky, red"),
        ({"add_tag": "sky, sea"}, "A dog runs, Sky.", "A dog runs, Sky, sea"),
        ({"add_tag": "sks", "front": True}, "A dog.", "sks, A dog."),
        ({"remove_tag": "hair"}, "hair, long hair, Hair, smile", "long hair, smile"),
        ({"remove_tag": "hair"}, "long hair ,", "long hair ,"),
    ],
)
def test_rewording(change, before, after):
    assert Change(**change).reworded(before, within_words=False) == after
