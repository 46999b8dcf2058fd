"""Folders of images, with a sidecar beside each, a `metadata` file for all, or no text."""

import posixpath
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from capfilt.errors import UsageError
from capfilt.formats import manifest
from capfilt.formats.fields import SIDECARS, TOO_LARGE, Record, match
from capfilt.formats.grouping import stem, suffix
from capfilt.formats.output import Add, OutputShard, Writer
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.records import CleanSample, Entry, Shard
from capfilt.settings.reading import InputSettings, ReadSettings

METADATA = "metadata.jsonl"
METADATA_NAMES = (METADATA, "metadata.csv", "metadata.parquet")


def is_metadata(file: FileInfo) -> bool:
    return file.location.name.lower() in METADATA_NAMES


def entries(root: Location, files: Collection[FileInfo], settings: InputSettings) -> list[Entry]:
    """The samples among the files under `root`: what metadata files list, then the other images."""
    by_path = {file.location.url.removeprefix(root.url).lstrip("/"): file for file in files}
    sidecars: dict[str, dict[str, tuple[str, int, str]]] = {}
    for path, file in by_path.items():
        if suffix(path) in SIDECARS:
            sidecars.setdefault(stem(path), {})[suffix(path)] = file.listed()

    def beside(path: str) -> dict[str, tuple[str, int, str]]:
        """Some tools write `a.txt` for `a.jpg`, and others `a.jpg.txt`."""
        return sidecars.get(stem(path), {}) | sidecars.get(path, {})

    found: dict[str, Entry] = {}
    for path, file in by_path.items():
        for entry in manifest.entries(file.location, settings) if is_metadata(file) else ():
            key = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.key))
            if key in found:
                raise UsageError(f"two metadata files in {root} list {key}; name one as the input")
            has_text = match(entry.columns, manifest.text_columns(settings))
            found[key] = entry._replace(
                key=key, files=entry.files | ({} if has_text else beside(key))
            )
    listed = {entry.image_url for entry in found.values()}
    for path, file in by_path.items():
        if (field := suffix(path)) in images.SUFFIXES and file.location.url not in listed:
            found[path] = Entry(path, {field: file.listed()} | beside(path), {}, field)
    owners = {*found, *map(stem, found)}
    orphans = [
        Entry(k, own, {})
        for k, own in sidecars.items()
        if k not in owners and own.keys() != {"json"}
    ]
    return [*found.values(), *orphans] if found else []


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
        record = Record(entry.key, count / len(shard.entries), entry.image, columns=entry.columns)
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
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            image, sidecar = f"{sample.id}.{sample.suffix}", f"{sample.id}.txt"
            (self.folder / image).write_bytes(sample.image or b"")
            (self.folder / sidecar).write_bytes(" ".join(sample.main.text.split()).encode())
            rows.write(self.describe_as_json(sample, file_name=image) + b"\n")
            output.files.extend((image, sidecar))

        with output.fragment.publish() as rows:
            yield add

    def finish(self, outputs: list[OutputShard]) -> list[str]:
        with (self.folder / METADATA).publish() as metadata:
            for output in outputs:
                with output.fragment.open() as rows:
                    shutil.copyfileobj(rows, metadata)
        return [METADATA]

    def instructions(self, outputs: list[OutputShard]) -> str:
        return (
            'From this folder:\n\n```python\ndatasets.load_dataset("imagefolder", data_dir=".", '
            'split="train")\n```\n\nFor kohya\'s trainers, make this folder the `image_dir` of a '
            "subset, and pass `--caption_extension=.txt`."
        )
