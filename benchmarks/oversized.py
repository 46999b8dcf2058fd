"""Writes the inputs of `benchmarks.scale limits`: one good sample, and something over a limit."""

import gzip
import os
import sys
import tarfile
from pathlib import Path

from PIL import Image

from tests import helpers

GOOD = list(helpers.sample_members([0]))
PICTURE = ("x.jpg", helpers.jpeg(1))


def write_sparse(path: Path, sizes: dict[str, int]) -> Path:
    """A tar whose large members are holes, and take no disk."""
    with path.open("wb") as tar:
        for name, size in sizes.items():
            header = tarfile.TarInfo(name)
            header.size = size
            tar.write(header.tobuf())
            tar.seek(size, os.SEEK_CUR)
        tar.write(helpers.tar_bytes([PICTURE, *GOOD]))
    return path


def write_all(folder: Path) -> None:
    allowed = helpers.encode(Image.new("RGBA", (10_900, 10_900), (9, 9, 9, 9)), "PNG")
    members = {
        "clean": [],
        "3.6-gigapixels": [("x.png", helpers.png_claiming(60_000, 60_000))],
        "3-allowed-images-of-119-megapixels": [(f"{n}.png", allowed) for n in "xyz"],
        "30000-members": [PICTURE, *((f"x.{n}.bin", b"") for n in range(30_000))],
        "50-MB-text": [PICTURE, ("x.txt", "word " * 10**7)],
        "6000-texts": [PICTURE, ("x.json", {"captions": [f"t{n}" for n in range(6000)]})],
        "60-MB-json": [PICTURE, ("x.json", "[" + "[]," * 20_000_000 + "0]")],
        "deep-json": [PICTURE, ("x.json", "[" * 100_000)],
    }
    for name, oversized in members.items():
        helpers.write_tar(folder / f"{name}.tar", [*oversized, *GOOD])
    write_sparse(folder / "5-GB-member.tar", {"x.bin": 5 * 2**30})
    many = {f"x.{n}.bin": 60 * 2**20 for n in range(30)}
    tar = write_sparse(folder / "30-members-of-60-MB.tar", many)
    with tar.open("rb") as plain, gzip.open(tar.with_suffix(".tgz"), "wb", 1) as packed:
        packed.writelines(iter(lambda: plain.read(2**24), b""))
    for name in "ab":
        helpers.write(folder / f"{name}.jpg", helpers.jpeg(0))
    cell = "\n" + ",x" * 500_000
    helpers.write(folder / "1-MB-cell.csv", f'image,text\na.jpg,"{cell}"\nb.jpg,a text\n')


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
