"""Models as a user would write them."""

from PIL import ImageStat


def colour(image):
    red, _, blue = ImageStat.Stat(image).mean
    return "red" if red > blue else "blue"


class Colours:
    name = "colours 1"

    def caption(self, images):
        return [f"something {colour(image)}" for image in images]


class ColourFilter:
    name = "colour filter 1"
    columns = ("words",)

    def score(self, images, texts):
        return [
            [{"itm": float(colour(image) in text), "words": len(text.split())} for text in own]
            for image, own in zip(images, texts, strict=True)
        ]


class Failing(Colours):
    def caption(self, images):
        raise KeyError("no such layer")


def make_filter():
    return ColourFilter()


# For tests of what surrounds the models: instant, and the same in any batch.
INSTANT = {"captioner": "tests.own_models:Colours", "filter": "tests.own_models:ColourFilter"}
