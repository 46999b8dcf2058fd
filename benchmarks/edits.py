"""The ways in which pictures are copied on the web, for copies.py. Each takes a picture and a
source of random numbers, which varies its strength and place."""

import io
import string

from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps


def jpeg(image, quality=90):
    image.save(encoded := io.BytesIO(), "JPEG", quality=quality)
    return encoded.getvalue()


def words(random, count):
    letters = (random.choices(string.ascii_lowercase, k=random.randint(2, 9)) for _ in range(count))
    return " ".join(map("".join, letters))


def resized(image, random):
    return ImageOps.scale(image, random.uniform(0.3, 0.7))


def recompressed(image, random):
    return Image.open(io.BytesIO(jpeg(image, random.randint(15, 40))))


def brighter(image, random):
    return ImageEnhance.Brightness(image).enhance(random.uniform(1.15, 1.5))


def padded(image, random):
    border = round(max(image.size) * random.uniform(0.04, 0.2))
    return ImageOps.expand(image, border, random.choice(["white", "black"]))


def letterboxed(image, random):
    """Pad to a square, as img2dataset does by default."""
    return ImageOps.pad(image, (256, 256), color="white")


def mirrored(image, random):
    return ImageOps.mirror(image)


def banner(image, random):
    """Put a banner at the top or the bottom, over the picture or added to it."""
    height = round(image.height * random.uniform(0.08, 0.2))
    paper, ink = random.choice([("black", "white"), ("white", "black"), ("#c02020", "white")])
    strip = Image.new("RGB", (image.width, height), paper)
    font = ImageFont.load_default(max(6, 0.6 * height))
    ImageDraw.Draw(strip).text((8, height / 2), words(random, 4), ink, font, "lm")
    added, is_on_top = random.choice([0, height]), random.random() < 0.5
    page = Image.new("RGB", (image.width, image.height + added))
    page.paste(image, (0, added if is_on_top else 0))
    page.paste(strip, (0, 0 if is_on_top else page.height - height))
    return page


def cropped(image, random, cut=0.15, is_centred=False):
    """Crop away the share `cut` of the width and of the height."""
    x, y = (cut * (0.5 if is_centred else random.choice([0, random.random(), 1])) for _ in "xy")
    width, height = image.size
    return image.crop((x * width, y * height, (x + 1 - cut) * width, (y + 1 - cut) * height))


def watermarked(image, random):
    marked, font = image.copy(), ImageFont.load_default(max(6, image.height / 14))
    place = (image.width * random.uniform(0.3, 0.7), image.height * random.uniform(0.3, 0.9))
    ImageDraw.Draw(marked).text(place, words(random, 2), "white", font, "mm")
    return marked


def combined(image, random):
    for edit in random.sample([brighter, mirrored, banner, cropped], 2):
        image = edit(image, random)
    return recompressed(random.choice([resized, letterboxed])(image, random), random)


EDITS = {
    "resized": resized,
    "recompressed": recompressed,
    "brighter": brighter,
    "padded": padded,
    "letterboxed": letterboxed,
    "mirrored": mirrored,
    "banner": banner,
    "15% crop, centred": lambda image, random: cropped(image, random, is_centred=True),
    "15% crop, anywhere": cropped,
    "30% crop, centred": lambda image, random: cropped(image, random, 0.3, is_centred=True),
    "grey": lambda image, random: image.convert("L").convert("RGB"),
    "watermarked": watermarked,
    "four edits at once": combined,
}
