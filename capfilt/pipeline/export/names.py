"""Names the files of RUN/folder: by `--keep-names`, or as a person has renamed them."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from capfilt.io import images
from capfilt.io.damage import DamagedFile
from capfilt.io.storage import Location
from capfilt.pipeline.export.portions import Portion
from capfilt.readers.grouping import stem, suffix
from capfilt.records import Shard
from capfilt.rules.apply_corrections import NetEffect
from capfilt.rules.corrections import Corrections
from capfilt.settings.exporting import ExportSettings
from capfilt.store.corrections import read_corrections
from capfilt.store.run import Run
from capfilt.writers.folder import FolderWriter

# An absolute path, a drive, a URL, or a step upwards.
LEADS_OUTSIDE = re.compile(r"^/|^\w:/|^[\w+]+://|(^|/)\.\.(/|$)")
# kohya's trainers read the number of repeats from such a folder's name.
REPEATS = re.compile(r"\d+_.*")
# File systems allow 255 bytes for a name, and S3 1,024 for a path. A number and a suffix follow.
LONGEST_NAME, LONGEST_PATH = 240, 600


class Wanted(NamedTuple):
    """The name that one output sample would like."""

    name: str
    is_given: bool
    """Whether a person has given it, by renaming the file."""
    id: str
    order: tuple[object, ...]
    """Its place in the inputs, whichever was planned first."""


def file_names(
    run: Run, portions: list[Portion], options: ExportSettings
) -> dict[Portion, list[str]]:
    """The path of each of a portion's samples within its split's folder, without a suffix. A
    portion whose files are all named by their ids is left out."""
    corrections = read_corrections(run.root) if "folder" in options.format else Corrections()
    renamed = {line.checksum for line in corrections.lines if line.names}
    if not (renamed or (options.keep_names and "folder" in options.format)):
        return {}
    wanted = {one: [*wanted_names(run, one, options, corrections, renamed)] for one in portions}
    names: dict[str, str] = {}
    for split in {portion.split for portion in portions}:
        names |= unique_names([s for one in portions if one.split == split for s in wanted[one]])
    return {
        portion: [names[sample.id] for sample in samples]
        for portion, samples in wanted.items()
        if options.keep_names or any(names[sample.id] != sample.id for sample in samples)
    }


def unique_names(samples: list[Wanted]) -> dict[str, str]:
    """By id. No two are alike, even to a file system that ignores case. A name goes to the sample
    that a person gave it to, or else to the first that wants it. The others get `_2` and so on,
    but never a name that another sample wants."""
    reserved = {folded(sample.name) for sample in samples}
    numbers: dict[str, Iterator[int]] = {}

    def unique(name: str) -> str:
        if folded(name) not in numbers:
            numbers[folded(name)] = count(2)
            return name
        numbered = (f"{name}_{number}" for number in numbers[folded(name)])
        return next(other for other in numbered if folded(other) not in reserved)

    in_turn = sorted(samples, key=lambda sample: (not sample.is_given, sample.order))
    return {sample.id: unique(sample.name) for sample in in_turn}


def wanted_names(
    run: Run,
    portion: Portion,
    options: ExportSettings,
    corrections: Corrections,
    renamed: set[str],
) -> Iterator[Wanted]:
    shard = portion.of.shard
    try:
        samples = portion.samples(run)
    except DamagedFile:  # The next selection makes it again.
        return
    folders = {s.url for s in run.web_shards if s.layout == "files"} if is_kohyas(shard) else ()
    start = f"{safe_name(Location(shard.url).name)}/" if len(folders) > 1 else ""
    for rows in samples:
        position, key, picture = (rows[0][name] for name in ("position", "key", "checksum"))
        image_id = f"{shard.stem}_{position:06d}"
        ids = [f"{image_id}_{number}" for number in range(sum(row["kept"] for row in rows))]
        given = (
            NetEffect(corrections.of(picture, key, shard.name)).names if picture in renamed else ()
        )
        order = shard.order, key if shard.layout == "files" else "", position
        for number, id in enumerate([image_id] if ids and options.is_by_image else ids):
            if given:
                name = safe_path(given[min(number, len(given) - 1)])
            else:
                name = start + safe_path(key) if options.keep_names else id
            yield Wanted(within(portion.split, name), number < len(given), id, order)


def within(split: str, path: str) -> str:
    """The split's folder goes in front of every path, so it leaves the place that it had."""
    return f"/{path}".replace(f"/{split}/", "/", 1)[1:]


def is_kohyas(shard: Shard) -> bool:
    """Several inputs are merged. But `photos/*` may name kohya's folders one by one."""
    name = Location(shard.url).name
    return shard.layout == "files" and bool(REPEATS.fullmatch(name)) and "." not in name


def safe_path(key: str) -> str:
    """A key from a tar or a manifest may be anything. Of one that leads out of its folder, only
    the file's name stays."""
    path = key.replace("\\", "/")
    if "://" in path:
        path = path.partition("?")[0]
    path = stem(path) if "." in path and suffix(path) in images.SUFFIXES else path
    *folders, name = [step for step in path.split("/") if step not in ("", ".")] or ["_"]
    if LEADS_OUTSIDE.search(path) or len(path.encode()) > LONGEST_PATH:
        folders = []
    # A folder must not have a name that one of the output's files might need.
    endings = tuple(f".{end}" for end in (*FolderWriter.suffixes, "md", "jsonl"))
    folders = [step + "_" * step.lower().endswith(endings) for step in map(safe_name, folders)]
    return "/".join([*folders, safe_name(name)])


def safe_name(name: str) -> str:
    """Loaders pass over hidden files."""
    visible = re.sub(r"^\.|[\x00-\x1f\x7f]", "_", name)
    return visible.encode()[:LONGEST_NAME].decode(errors="ignore")


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
