"""Eight small photos with true captions, for calibrating and for benchmarks that have no data.

They are in the public domain or CC0, and credited in data_samples/README.md. The captions are
model-written.
"""

from pathlib import Path

from PIL import Image

CAPTIONS = (
    "a smiling astronaut in an orange suit, posing beside a flag and a model of the shuttle",
    "a cup of espresso on a saucer with a spoon",
    "close-up of a tabby cat's face",
    "a white rocket stands on its launch pad between four towers at dusk",
    "black and white photo of a man looking through a camera on a tripod",
    "hundreds of distant galaxies",
    "the retina of a left eye, with its blood vessels",
    "old brick wall texture",
)


def photos() -> list[Image.Image]:
    with Image.open(Path(__file__).with_suffix(".jpg")) as strip:
        side = strip.height
        return [strip.crop((left, 0, left + side, side)) for left in range(0, strip.width, side)]
