"""Turns the inputs that a user names into shards."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from glob import has_magic

from braceexpand import braceexpand

from capfilt import images
from capfilt.config import InputSettings, PathLike
from capfilt.errors import ShardError, UsageError
from capfilt.formats import folder, manifest, parquet, webdataset
from capfilt.formats.fields import printable
from capfilt.formats.grouping import stem, suffix
from capfilt.records import Entry, Layout, Shard, fingerprint
from capfilt.rundir import RESULTS, STATE_FILE
from capfilt.storage import FileInfo, Location, for_each

MAX_EXPANSION = 1_000_000
UNNUMBERED = -1

Inputs = PathLike | Sequence[PathLike]


def find_shards(
    inputs: Inputs,
    settings: InputSettings,
    earlier: Iterable[Shard] = (),
    run: Location | None = None,
) -> list[Shard]:
    """The shards of `inputs`, not yet numbered. Where they were planned `earlier`, they are split
    as they were then, so that additions disturb nothing."""
    finder = Finder(settings, earlier, run)
    pictures: dict[Location, list[FileInfo]] = {}
    shards: list[Shard] = []
    named = list(dict.fromkeys(info for at in locations_of(inputs) for info in expand(at, run)))
    for info in named:
        if info.is_folder:
            shards += finder.in_folder(info.location)
        elif suffix(info.location.name) in images.SUFFIXES:
            pictures.setdefault(info.location.parent, []).append(info)
    for parent, files in pictures.items():
        entries = folder.entries(parent, folder.with_sidecars(files, parent), settings)
        shards += finder.from_entries(parent, entries)
    for info in without_companions([info for info in named if not info.is_folder], named):
        shards += finder.in_file(info)
    if not shards:
        found = ", ".join(str(info.location) for info in named[:3])
        raise UsageError(f"no tars, Parquet files, images or manifests in {found or 'the input'}")
    return list({(shard.url, shard.part): shard for shard in shards}.values())


def locations_of(inputs: Inputs) -> list[Location]:
    return [
        Location.of(path)
        for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    ]


def refuse_results(inputs: Inputs, run: Location) -> None:
    for location in locations_of(inputs):
        if is_result(location, run):
            raise UsageError(f"{location} is part of the run directory; give -o another folder")


def is_result(location: Location, run: Location | None) -> bool:
    if not (run and location.is_within(run)):
        return False
    return run.is_within(location) or any(location.is_within(run / n) for n in (*RESULTS, "work"))


def expand(pattern: Location, run: Location | None) -> list[FileInfo]:
    """A file, a folder, a glob or a `{00..99}` range. A name that exists is taken literally."""
    if pattern.is_local and (info := pattern.info()):
        return [info]
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)", pattern.url)
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > MAX_EXPANSION:
        raise UsageError(f"{pattern} stands for over {MAX_EXPANSION:,} names; check its range")
    try:
        locations = [Location(url) for url in braceexpand(pattern.url, escape=False)]
    except ValueError:
        raise UsageError(f"the input {pattern} does not exist, or lacks a brace") from None

    def look_up(location: Location) -> list[FileInfo]:
        if is_glob(location):
            matches = [info for info in location.glob() if not info.location.name.startswith(".")]
            found = [info for info in matches if not is_result(info.location, run)]
        else:
            found = [one] if (one := location.info()) else []
        if not found:
            raise UsageError(f"the input {location} does not exist")
        return found

    return [info for found in for_each(look_up, locations) for info in found]


def is_glob(location: Location) -> bool:
    return not location.is_http and has_magic(location.url)


def is_tar(name: str) -> bool:
    return name.lower().endswith(webdataset.SUFFIXES)


def without_companions(files: list[FileInfo], beside: Iterable[FileInfo]) -> Iterator[FileInfo]:
    """Leave out images and their sidecars, and img2dataset's tables and statistics of a shard."""
    shards, owners = set(), set()
    for info in beside:
        url = info.location.url
        if info.is_folder or is_tar(url):
            shards.add(url.removesuffix(".tar"))
        elif suffix(url) in images.SUFFIXES:
            owners |= {url, stem(url)}
    for info in files:
        url = info.location.url
        table = suffix(url) == "parquet" and stem(url) in shards
        if not (table or url.endswith("_stats.json") or url in owners or stem(url) in owners):
            yield info


class Finder:
    def __init__(self, settings: InputSettings, earlier: Iterable[Shard], run: Location | None):
        self.settings, self.run = settings, run
        self.earlier: dict[str, list[Shard]] = {}
        for shard in earlier:
            self.earlier.setdefault(shard.url, []).append(shard)

    def in_folder(self, root: Location) -> list[Shard]:
        if root.is_http:
            raise UsageError(f"can't list {root}; name its files, as in {root}/{{000..099}}.tar")
        everything = list(self.walk(root, []))
        files = [info for info in everything if not info.is_folder]
        containers = [
            info
            for info in files
            if is_tar(name := info.location.name)
            or (suffix(name) == "parquet" and name.lower() not in folder.METADATA_NAMES)
        ]
        shards = self.from_entries(root, folder.entries(root, files, self.settings))
        for info in without_companions(containers, everything):
            shards += self.in_file(info)
        return shards

    def walk(self, at: Location, above: list[Location]) -> Iterator[FileInfo]:
        """Everything under a folder, except what is hidden and what any capfilt run wrote."""
        children = at.children()
        if above and ((self.run and at.is_within(self.run)) or is_run(at, children)):
            return
        for name, info in children.items():
            if name.startswith(".") or name == "__MACOSX":
                continue
            yield info
            # A link to a folder above would be walked for ever.
            if info.is_folder and not any(up.is_within(info.location) for up in [*above, at]):
                yield from self.walk(info.location, [*above, at])

    def in_file(self, info: FileInfo) -> list[Shard]:
        location, name = info.location, info.location.name.lower()
        if name.endswith(".parquet"):
            return self.in_parquet(info)
        if name.endswith(manifest.SUFFIXES):
            return self.from_entries(location, manifest.entries(location, self.settings))
        if is_tar(name):
            return [new_shard(location, "webdataset", info.version, size=info.size)]
        if "." in name and suffix(name) not in ("txt", "md", "caption"):
            raise UsageError(
                f"can't read {location}; inputs are tars, Parquet files, folders of images, "
                f"and manifests ({', '.join(manifest.SUFFIXES)})"
            )
        return []

    def in_parquet(self, info: FileInfo) -> list[Shard]:
        location = info.location
        known = self.earlier.get(location.url, [])
        if known and all(shard.version == info.version for shard in known):
            return known
        shard = new_shard(location, "parquet", info.version)
        try:
            ranges = parquet.row_ranges(location, self.settings)
        except ShardError:
            return [shard]  # It fails again when it is read, and the others go on.
        if ranges is None:
            return self.from_entries(location, manifest.entries(location, self.settings))
        return [replace(shard, part=part, rows=rows) for part, rows in enumerate(ranges)]

    def from_entries(self, source: Location, entries: list[Entry]) -> list[Shard]:
        """Files stay in the shard that they were first put in; new ones make new shards."""
        unplaced = {entry.key: entry for entry in entries}
        parts = {
            shard.part: [
                unplaced.pop(entry.key) for entry in shard.entries if entry.key in unplaced
            ]
            for shard in self.earlier.get(source.url, [])
        }
        new, size = list(unplaced.values()), self.settings.shard_size
        for part, start in enumerate(range(0, len(new), size), max(parts, default=-1) + 1):
            parts[part] = new[start : start + size]
        return [
            replace(new_shard(source, "files", fingerprint(own)), part=part, entries=tuple(own))
            for part, own in parts.items()
            if own
        ]


def is_run(at: Location, children: dict[str, FileInfo]) -> bool:
    return "work" in children and (at / STATE_FILE).info() is not None


def new_shard(location: Location, layout: Layout, version: str, size: int | None = None) -> Shard:
    return Shard(UNNUMBERED, printable(location.name), layout, location.url, version, size)


def number_shards(found: Iterable[Shard], earlier: Sequence[Shard] = ()) -> list[Shard]:
    """Give each shard its lasting index and a unique name, keeping those that it had `earlier`."""
    known = {shard.identity: shard for shard in earlier}
    names = {shard.name for shard in earlier}
    index = max((shard.index for shard in earlier), default=-1)
    numbered = []
    for shard in found:
        if same := known.get(shard.identity):
            numbered.append(replace(shard, index=same.index, name=same.name))
            continue
        index += 1
        name = next(name for name in possible_names(shard, index) if name not in names)
        names.add(name)
        numbered.append(replace(shard, index=index, name=name))
    return sorted(numbered, key=lambda shard: shard.index)


def possible_names(shard: Shard, index: int) -> Iterator[str]:
    """The file's name, then with ever more of its path in front."""
    location = Location(shard.url)
    steps = printable(f"{location.parent}/{location.name}").split("/")
    part = f"#{shard.part}" if shard.part else ""
    for depth in range(1, len(steps)):
        yield "/".join(steps[-depth:]) + part
    yield f"{steps[-1]}{part}@{index}"
