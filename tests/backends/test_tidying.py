import pytest

from capfilt import Captioner
from capfilt.backends.answers import from_assistant
from tests.helpers import jpeg
from tests.servers import chat_server, completion

STRUCTURED = """Okay, here's a detailed description of the image:

**Overall Impression:**

The image shows a *small* dog on a lawn.

### Details
* **Dog:** The dog is brown. It wears a [collar](http://example.org).
* **Background:** blurred trees
* **Colours**:
    * brown
    * green

---
Do you want me to focus on anything, such as:
* the breed?
"""


def tidied(said):
    return from_assistant(said, {}, hit_limit=False).text


@pytest.mark.parametrize(
    "said",
    [
        "Sure! Here is a caption for the image:\n\nA dog on a lawn.",
        'Certainly. Here\u2019s a one-sentence description: "A dog on a lawn."',
        "Of course! I'd be happy to help. Here is a short description of it. A dog on a lawn.",
        "Here is what I see in the picture: a dog on a lawn.",
        "**Caption:** A dog on a lawn.",
        "Description: A dog on a lawn.",
        "The image depicts a dog on a lawn.",
        "This photo appears to show a dog on a lawn.",
        "The image you provided shows a dog on a lawn.",
        "This is an image of a dog on a lawn.",
        "The image is of a dog on a lawn.",
        "In this image, we can see a dog on a lawn.",
        "In the picture I can see a dog on a lawn.",
        "# Image Description\n\nA **dog** on a `lawn`.",
        "```text\nA dog on a lawn.\n```",
        "> A dog on\n> a lawn.",
        "<answer>A dog on a lawn.</answer>",
        "A dog on a lawn. Let me know if you need more!",
        "A dog on a lawn.\n\nI hope this helps! Would you like tags too?",
        "A dog on a lawn. If you have any other questions, just ask.",
        "Here are two options:\n\n**Option 1 (short):** A dog on a lawn.\n\n**Option 2:** A pup.",
    ],
)
def test_only_the_caption_is_left(said):
    assert tidied(said) == "A dog on a lawn."


@pytest.mark.parametrize(
    ("said", "caption"),
    [
        ("In this image, a dog runs.", "A dog runs."),
        ("In the image there are two dogs.", "There are two dogs."),
        ("The image shows that a dog has dug a hole.", "A dog has dug a hole."),
        ("The image shows iPhones on a desk.", "iPhones on a desk."),
        ("This black-and-white photo shows a man.", "A black-and-white photo of a man."),
        ("The oil painting depicts a ship.", "An oil painting of a ship."),
        ("The image is a close-up of a bee.", "A close-up of a bee."),
        ("This is a blurry photo of a bee.", "A blurry photo of a bee."),
        ("The image shows a bee and appears to be old.", "A bee. It appears to be old."),
        ("A bee. The image also shows a rose.", "A bee. A rose."),
        ("plane,sky,plane,plane, 1,000 km,", "plane, sky, 1,000 km"),
        ("A flag. Its colours are:\n- **Red**: This is luck.", "A flag. Red: This is luck."),
        (
            "A desk has two parts:\n1. **Top**: The top is oak.",
            "A desk has two parts. The top is oak.",
        ),
        ("Tags:\n- dog\n- red ball\n- lawn", "dog, red ball, lawn"),
        (
            "1. **Subject**: A dog is on a lawn\n2. **Mood**: calm",
            "A dog is on a lawn. Mood: calm.",
        ),
        ("| Part | Colour |\n|---|---|\n| Hat | red |\n| Coat | blue |", "Hat: red; Coat: blue"),
        ('A door. A sign reads:\n\n"Closed."', 'A door. A sign reads: "Closed."'),
        (
            STRUCTURED,
            "A small dog on a lawn. The dog is brown. It wears a collar. "
            "Background: blurred trees; brown, green.",
        ),
    ],
)
def test_what_is_left_reads_as_a_caption(said, caption):
    assert tidied(said) == caption


@pytest.mark.parametrize(
    "caption",
    [
        "Here is a dog on a lawn.",
        "Sure deodorant on a shelf.",
        "The image is blurry.",
        "The image shows how a pump works.",
        "The picture frame shows a crack.",
        "The man in the photo shows a card.",
        "A frame hangs on a wall. The picture shows a ship.",
        'A sign says "Closed. Let me know if you need help."',
        '"Stop" is painted above "Go"',
        "A board reads 2 * 3 * 4 = 24 and a < b > c.",
        "#1 fan, long_hair, blue_eyes, ^_^, saber \\(fate\\), <b>",
        '{"caption": "The image shows a *dog*.", "tags": ["dog"]}',
        "Ein Hund l\u00e4uft. \u72ac\u304c\u8d70\u308b\u3002",
    ],
)
def test_a_caption_stays_as_it_is(caption):
    assert tidied(caption) == caption


def test_a_servers_answer_is_tidied():
    with chat_server() as server:
        server.reply = lambda _: completion("Sure! The image shows a **dog**. Anything else?")
        assert Captioner.load("openai:m", api_base=server.url).caption(jpeg(0)) == [["A dog."]]
