"""Tells which of a dataset's splits a sample is in (docs/outputs.md#splits).

There are three clues: the path of its shard, its `split` field, and the folders in its key. A clue
counts only if it names different splits within the run. So a name that all samples share, such as
that of a folder test/ above the whole input, means nothing.
"""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from capfilt.io.storage import Location
from capfilt.records import Shard
from capfilt.rules.columns import SPLIT

TRAIN = "train"
# The names that `datasets` gives to splits, each with the words that mean it.
STANDARD = {
    TRAIN: "train(?:ing)?",
    "validation": "val(?:id(?:ation)?)?|dev",
    "test": "test(?:ing)?|eval(?:uation)?",
}
ANY_WORD = "|".join(STANDARD.values())
WORD = re.compile(rf"(?i)(?<![a-z])(?:{ANY_WORD})(?![a-z])")
ENDING = r"\d*|(?-i:[AB])|images?|imgs?|data|set|split|shards"
# Such as val, train2017, seg_test, split=dev, testA and test_images, but not train_station.
FOLDER = re.compile(rf"(?i)(?:[a-z0-9]+[-_=])?({ANY_WORD})[-_ ]?(?:{ENDING})")
# `datasets` names a file of the Hub after its split, and so does finding/in_memory.py.
DECLARED = re.compile(
    r"/data/([\w.]+)-\d{5}-of-\d{5}[^/]*\.parquet$|/([\w.-]+)-dataset-[0-9a-f]+\.parquet$"
)
NUMBERED = re.compile(r"^(\w+)-\d{5}-of-\d{5}")
SAVED_TO_DISK = re.compile(r"(.*)/(\w+)/data-\d{5}-of-\d{5}\.arrow")
MANIFEST = re.compile(r"(?i)\.(jsonl?|[ct]sv|parquet|txt)(\.gz)?$")
# `datasets` refuses a split named "all".
NAME = re.compile(r"(?!all$)[a-z][a-z0-9_-]{0,39}")

# Where there is no `split`. These fields have other uses too, so only a split's usual name counts.
OTHER_FIELDS = ("subset", "set", "partition")

# The names of splits along a path, from the outermost on.
Names = tuple[str, ...]


class Clue(NamedTuple):
    """What a sample itself says of its split."""

    field: str
    folders: Names

    @staticmethod
    def of(row: Mapping[str, Any]) -> "Clue":
        """From a sample's first row of decisions."""
        return Clue(row.get(SPLIT) or "", split_folders(row["key"].rpartition("/")[0]))


class Splits:
    """A run's splits. If it has fewer than two, every sample's is ""."""

    def __init__(self, clues: Mapping[Shard, Iterable[Clue]]) -> None:
        self._paths = {shard: path_names(shard) for shard in clues}
        samples = [(shard, clue) for shard in clues for clue in {*clues[shard], Clue("", ())}]
        evidence = [self._evidence(*sample) for sample in samples]
        declared = {name for shard in clues if (name := declared_name(shard))}
        self._tellers = [telling(set(said), declared) for said in zip(*evidence, strict=True)]
        names = sorted(name for teller in self._tellers for name in teller.values())
        trains = (name for name in names if standard_name(name) == TRAIN)
        self._default = next(trains, TRAIN) if names else ""

    def of(self, shard: Shard, clue: Clue) -> str:
        """The first clue that counts decides. A sample that has none is for training."""
        said = zip(self._tellers, self._evidence(shard, clue), strict=True)
        return next((teller[names] for teller, names in said if names in teller), self._default)

    def _evidence(self, shard: Shard, clue: Clue) -> tuple[Names, Names, Names]:
        path = self._paths[shard]
        # COCO's usual training list has pictures from train2014/ and from val2014/.
        is_list_of_a_split = MANIFEST.search(shard.url) and WORD.search(os.path.basename(shard.url))
        folders = () if is_list_of_a_split else clue.folders
        return path, (clue.field,) if clue.field else (), path + folders


def telling(paths: set[Names], declared: set[str]) -> dict[Names, str]:
    """Return the split that each path names after what all share, if those are several."""
    steps = zip(*filter(None, paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, steps)))
    found = {path: path[shared] for path in paths if path[shared:]}
    names = set(found.values())
    are_splits = any(WORD.search(standard_name(name)) or name in declared for name in names)
    are_several = len({name if name in declared else standard_name(name) for name in names}) > 1
    return found if are_splits and are_several else {}


def standard_name(name: str) -> str:
    """`val2017` is `validation`. A split of no standard kind keeps its name."""
    word = match[1] if (match := FOLDER.fullmatch(name)) else ""
    return next((k for k, words in STANDARD.items() if re.fullmatch(words, word, re.I)), name)


def split_field(metadata: Mapping[str, Any]) -> str | None:
    """The value of a sample's `split` field, if that can name a folder."""
    for field in (SPLIT, *OTHER_FIELDS):
        value = metadata.get(field) or metadata.get(field.title())
        name = value.strip().lower() if isinstance(value, str) else ""
        if (NAME if field == SPLIT else WORD).fullmatch(name):
            return name
    return None


def training_part(output: Location) -> str:
    """An input that names an output's splits, but for those for validation and tests."""
    splits = sorted(name for name in output.names() if "." not in name)
    held_out = "|".join(words for name, words in STANDARD.items() if name != TRAIN)
    kept = [name for name in splits if not re.search(f"(?i)(?<![a-z])(?:{held_out})", name)]
    return (output / ("{" + ",".join(kept) + "}" if kept[1:] else "".join(kept))).url


def split_folders(path: str) -> Names:
    return tuple(filter(FOLDER.fullmatch, path.split("/")))


def declared_name(shard: Shard) -> str | None:
    match = DECLARED.search(shard.url.partition("?")[0])
    return re.sub(r"\W", "_", match[1] or match[2]) if match else None


def path_names(shard: Shard) -> Names:
    path = shard.url.partition("?")[0]
    if saved := SAVED_TO_DISK.fullmatch(path):
        return *split_folders(saved[1]), saved[2]
    folder, _, name = path.rpartition("/")
    if declared := declared_name(shard):
        return *split_folders(folder), declared
    if "." not in name:  # It is a folder itself.
        return split_folders(path)
    words = WORD.findall(name) or NUMBERED.findall(name)
    return *split_folders(folder), *(word.lower() for word in words[-1:])
