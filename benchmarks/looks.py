"""The figures of docs/images.md for blank pictures and sharpness.

    python -m benchmarks.looks DATA

docs/filters.md says what DATA holds.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from capfilt.io import images
from capfilt.io.looks import is_blank, sharpness
from capfilt.readers.reading import open_dataset, read_dataset
from capfilt.settings.reading import InputSettings

FOLDERS = ("flickr8k/human", "flickr8k/web", "flickr8k/dev", "coco/train", "coco/dev", "wit/dev")


def blurred(photo, share):
    return photo.filter(ImageFilter.GaussianBlur(share * max(photo.size)))


def padded(photo):
    return ImageOps.pad(photo, (256, 256), Image.Resampling.LANCZOS, "white")


EDITS = {
    "as they are": lambda photo: photo,
    "padded to 256 px": padded,
    "enlarged three times": lambda photo: ImageOps.scale(photo, 3),
    "blurred by 0.25% of the side": lambda photo: blurred(photo, 0.0025),
    "blurred by 0.5%": lambda photo: blurred(photo, 0.005),
    "blurred by 1%": lambda photo: blurred(photo, 0.01),
    "blurred by 1%, and padded": lambda photo: padded(blurred(photo, 0.01)),
}


def photos(folder):
    settings = InputSettings()
    samples = read_dataset(open_dataset(folder, settings), settings)
    return (images.decode(sample.image) for sample in samples)


def spread(scores):
    return " ".join(f"{value:.2f}" for value in np.quantile(scores, [0.05, 0.5, 0.95]))


def main(data):
    print("sharpness: the 5th percentile, the median and the 95th")
    for folder in FOLDERS:
        blank, scores = np.array([(is_blank(p), sharpness(p)) for p in photos(data / folder)]).T
        print(f"{folder:40}{spread(scores)}   {blank.sum():.0f} of {len(blank)} blank")
    for name, edit in EDITS.items():
        saved = (images.encoded(edit(p), "JPEG", quality=90) for p in photos(data / "coco/dev"))
        print(f"{'coco/dev, ' + name:40}{spread([sharpness(images.decode(s)) for s in saved])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
