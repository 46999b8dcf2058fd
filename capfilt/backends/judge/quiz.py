"""A picture with known answers, to find out whether a judge can be trusted with a list.

A small model answers a list in good form, but loses track of which statement it is at.
"""

from PIL import Image, ImageDraw

# The verdicts follow no pattern that a model could fall into.
TRUTHS = {
    "There is a green triangle.": False,
    "There is a red square.": True,
    "The background is white.": True,
    "A dog is running.": False,
    "There is a blue circle.": True,
    "The circle is yellow.": False,
    "The picture shows a street at night.": False,
    "The square is black.": False,
    "The circle and the square have different colours.": True,
    "The picture shows simple shapes.": True,
}


def picture() -> Image.Image:
    image = Image.new("RGB", (448, 448), "white")
    pen = ImageDraw.Draw(image)
    pen.rectangle((40, 144, 200, 304), fill="red")
    pen.ellipse((248, 144, 408, 304), fill="blue")
    return image
