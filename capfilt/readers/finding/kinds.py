"""Tells what a file is from its name, and which files only accompany another."""

from collections.abc import Iterator

from capfilt.io import images
from capfilt.io.storage import FileInfo
from capfilt.readers import folder, webdataset
from capfilt.readers.containers import arrow, zips
from capfilt.readers.grouping import stem, suffix


def is_picture(info: FileInfo) -> bool:
    return suffix(info.location.name) in images.SUFFIXES


def is_tar(info: FileInfo) -> bool:
    return info.location.name.lower().endswith(webdataset.SUFFIXES)


def is_zip(info: FileInfo) -> bool:
    return not info.is_folder and zips.is_zip(info.location)


def is_container(info: FileInfo) -> bool:
    """Whether it is a tar or a Parquet file of samples, which is read wherever it lies in a
    folder."""
    name = info.location.name
    return is_tar(info) or (suffix(name) == "parquet" and not folder.is_metadata(name))


def is_data_file(info: FileInfo) -> bool:
    """Whether it holds or lists whole samples, and so is no picture's sidecar."""
    is_listing = folder.is_metadata(info.location.name)
    return is_listing or is_container(info) or is_zip(info) or arrow.is_arrow(info)


def without_companions(files: list[FileInfo], beside: list[FileInfo]) -> Iterator[FileInfo]:
    """Leave out images and their sidecars, and the files that describe a shard."""
    if not files:
        return
    shards, owners, leftovers = set(), set(), arrow.leftovers(beside)
    for info in beside:
        url = info.location.url
        if is_tar(info):
            shards.add(stem(url.removesuffix(".gz")))
        elif info.is_folder and info.location.name.isdigit():
            shards.add(url)
        elif is_picture(info):
            owners |= {url, stem(url)}
    for info in files:
        url = info.location.url
        table = suffix(url) == "parquet" and stem(url) in shards
        is_owned = url in owners or stem(url) in owners
        if not (table or url.endswith("_stats.json") or is_owned or url in leftovers):
            yield info
