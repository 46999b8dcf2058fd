"""`--keep-names`: a path in the output for each sample, as like its own as can be."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from capfilt.io import images
from capfilt.io.damage import DamagedFile
from capfilt.io.storage import Location
from capfilt.io.tables import read_table
from capfilt.pipeline.select import Selected
from capfilt.readers.grouping import stem, suffix
from capfilt.records import Shard
from capfilt.store.ownership import FOLDER_SUFFIXES
from capfilt.store.state import RunDir

# An absolute path, a drive, a URL, or a step upwards.
LEADS_OUTSIDE = re.compile(r"^/|^\w:/|^[\w+]+://|(^|/)\.\.(/|$)")
# kohya's trainers read the number of repeats from such a folder's name.
REPEATS = re.compile(r"\d+_.*")
# File systems allow 255 bytes for a name, and S3 1,024 for a path. A number and a suffix follow.
LONGEST_NAME, LONGEST_PATH = 240, 600


def kept_names(run: RunDir, selection: list[Selected]) -> dict[str, list[str]]:
    """By a shard's stem: the path of each of its output samples, in order and without a suffix.

    No two are alike, even to a file system that ignores case. The first to want a name gets it,
    and the others get `_2` and so on, but never a name that is another picture's own."""
    folders = {shard.url for shard in run.shards if shard.layout == "files" and not shard.trusted}
    wanted = {own.shard.stem: [*own_names(run, own, len(folders) > 1)] for own in selection}
    reserved = {folded(name) for names in wanted.values() for name in names}
    numbers: dict[str, Iterator[int]] = {}

    def unique(name: str) -> str:
        if folded(name) not in numbers:
            numbers[folded(name)] = count(2)
            return name
        numbered = (f"{name}_{number}" for number in numbers[folded(name)])
        return next(own for own in numbered if folded(own) not in reserved)

    return {shard: [*map(unique, names)] for shard, names in wanted.items()}


def own_names(run: RunDir, selected: Selected, has_neighbours: bool) -> Iterator[str]:
    with suppress(DamagedFile):  # The next selection makes it again.
        table, last = read_table(selected.decisions(run))[0], None
        for row in table.filter(table["kept"]).select(["position", "key"]).to_pylist():
            if not (run.settings.exporting.one_per_image and row["position"] == last):
                yield subfolder(selected.shard, has_neighbours) + safe_path(row["key"])
            last = row["position"]


def subfolder(shard: Shard, has_neighbours: bool) -> str:
    """Several inputs are merged. But `photos/*` may name kohya's folders one by one."""
    name = Location(shard.url).name
    is_kohyas = shard.layout == "files" and REPEATS.fullmatch(name) and "." not in name
    return f"{safe_name(name)}/" if has_neighbours and is_kohyas else ""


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
    endings = tuple(f".{own}" for own in (*FOLDER_SUFFIXES, "md", "jsonl"))
    folders = [own + "_" * own.lower().endswith(endings) for own in map(safe_name, folders)]
    return "/".join([*folders, safe_name(name)])


def safe_name(name: str) -> str:
    """Loaders pass over hidden files."""
    visible = re.sub(r"^\.|[\x00-\x1f\x7f]", "_", name)
    return visible.encode()[:LONGEST_NAME].decode(errors="ignore")


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
