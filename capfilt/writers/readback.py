"""Reads an output shard as a trainer would, to see which texts it really holds."""

import json
from collections.abc import Callable, Iterator

from capfilt.io.storage import Location
from capfilt.readers import parquet, tar
from capfilt.readers.grouping import stem, suffix
from capfilt.settings.exporting import Format
from capfilt.writers.base import OutputShard

# A sample's id and its text.
Pair = tuple[str, str]
UID_BYTES = 16
LONGEST_TEXT = 2**24


def in_tar(folder: Location, output: OutputShard) -> Iterator[Pair]:
    with (folder / output.files[0]).open() as file:
        for member in tar.members(file, LONGEST_TEXT):
            if suffix(member.name) == "txt" and "." not in stem(member.name):
                yield stem(member.name), (member.data or b"").decode()


def in_parquet(folder: Location, output: OutputShard) -> Iterator[Pair]:
    with parquet.opened(folder / output.files[0]) as file:
        for row in file.read(["id", "text"]).to_pylist():
            yield row["id"], row["text"]


def in_folder(_: Location, output: OutputShard) -> Iterator[Pair]:
    for row in map(json.loads, output.fragment.read_bytes().splitlines()):
        yield row["id"], row["text"]


def in_blip_json(_: Location, output: OutputShard) -> Iterator[Pair]:
    """It has a row for every text, under its image's id."""
    for row in map(json.loads, output.fragment.read_bytes().splitlines()):
        yield stem(row["image"]), row["caption"]


def in_datacomp(_: Location, output: OutputShard) -> Iterator[Pair]:
    """It has neither ids nor texts, so only their number can be told."""
    return iter([("", "")] * (len(output.fragment.read_bytes()) // UID_BYTES))


def in_embeddings(folder: Location, output: OutputShard) -> Iterator[Pair]:
    with parquet.opened(folder / output.files[0]) as file:
        yield from ((id, "") for id in file.read(["id"])["id"].to_pylist())


READERS: dict[Format, Callable[[Location, OutputShard], Iterator[Pair]]] = {
    "webdataset": in_tar,
    "parquet": in_parquet,
    "folder": in_folder,
    "blip-json": in_blip_json,
    "datacomp": in_datacomp,
    "embeddings": in_embeddings,
}
