"""Folders of images, with a sidecar beside each, a `metadata` file for all, or no text."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from capfilt import images
from capfilt.config import InputSettings, ReadSettings
from capfilt.formats import manifest
from capfilt.formats.fields import SIDECARS, TOO_LARGE, Record
from capfilt.formats.grouping import stem, suffix
from capfilt.formats.output import Add, Part, Writer
from capfilt.records import CleanSample, Entry, Shard
from capfilt.storage import FileInfo, Location

METADATA = "metadata.jsonl"
METADATA_NAMES = (METADATA, "metadata.csv", "metadata.parquet")


def entries(root: Location, files: Collection[FileInfo], settings: InputSettings) -> list[Entry]:
    """The samples among the files under `root`: what metadata files list, then the other images."""

    def relative(location: Location) -> str:
        return location.url.removeprefix(root.url).lstrip("/")

    listed = [
        entry._replace(key=relative(file.location.parent / entry.key))
        for file in files
        if file.location.name.lower() in METADATA_NAMES
        for entry in manifest.entries(file.location, settings, root=file.location.parent)
    ]
    covered = {url for entry in listed for url, _, _ in entry.files.values()}
    by_path = {relative(file.location): file for file in files}
    pictures = [path for path in by_path if suffix(path) in images.SUFFIXES]
    if not pictures:
        return listed

    sidecars: dict[str, dict[str, tuple[str, int, str]]] = {}
    for path, file in by_path.items():
        if suffix(path) in SIDECARS:
            sidecars.setdefault(stem(path), {})[suffix(path)] = file.listed()
    loose = [
        # Some tools write `a.txt` for `a.jpg`, and others `a.jpg.txt`.
        Entry(
            path,
            {suffix(path): file.listed()} | sidecars.get(stem(path), {}) | sidecars.get(path, {}),
            {},
        )
        for path in pictures
        if (file := by_path[path]).location.url not in covered
    ]
    owners = {*pictures, *map(stem, pictures)}
    orphans = [
        Entry(key, own, {})
        for key, own in sidecars.items()
        if key not in owners and own.keys() != {"json"}
    ]
    return listed + loose + orphans


def with_sidecars(pictures: Iterable[FileInfo], folder: Location) -> list[FileInfo]:
    """For images that were named one by one, or by a glob."""
    files = {picture.location.name: picture for picture in pictures}
    owners = {*files, *map(stem, files)}
    if not folder.is_http:
        siblings = folder.children().items()
        files |= {n: file for n, file in siblings if suffix(n) in SIDECARS and stem(n) in owners}
    return list(files.values())


def read(shard: Shard, settings: ReadSettings) -> Iterator[Record]:
    """A listed file that can't be read fails the shard: that is a fault of the storage."""
    for count, entry in enumerate(shard.entries, 1):
        image = next((name for name in entry.files if name not in SIDECARS), None)
        record = Record(entry.key, count / len(shard.entries), image, columns=entry.columns)
        for name, (url, size, _) in entry.files.items():
            if size > settings.max_member_bytes:
                record.problem = TOO_LARGE
            else:
                record.files[name] = Location(url).read_bytes()
        yield record


class FolderWriter(Writer):
    """Files are named by number. `datasets` would take a "test" or "dev" in a name for a split."""

    hint = "(for kohya's trainers, pass --caption_extension=.txt)"

    @contextmanager
    def open(self, part: Part) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            image, sidecar = f"{sample.id}.{sample.suffix}", f"{sample.id}.txt"
            (self.folder / image).write_bytes(sample.image or b"")
            (self.folder / sidecar).write_bytes(" ".join(sample.main.text.split()).encode())
            rows.write(self.describe_as_json(sample, file_name=image) + b"\n")
            part.files.extend((image, sidecar))

        with part.fragment.publish() as rows:
            yield add

    def finish(self, parts: list[Part]) -> list[str]:
        with (self.folder / METADATA).publish() as metadata:
            for part in parts:
                with part.fragment.open() as rows:
                    shutil.copyfileobj(rows, metadata)
        return [METADATA]

    def instructions(self, parts: list[Part]) -> str:
        return (
            'From this folder:\n\n```python\ndatasets.load_dataset("imagefolder", data_dir=".", '
            'split="train")\n```\n\nFor kohya\'s trainers, make this folder the `image_dir` of a '
            "subset, and pass `--caption_extension=.txt`."
        )
