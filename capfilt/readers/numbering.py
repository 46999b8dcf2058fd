"""Gives shards the numbers and names that they keep for the life of a run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from capfilt.io.storage import Location
from capfilt.readers.fields import printable
from capfilt.records import Shard
from capfilt.redaction import redacted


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
    steps = printable(redacted(f"{location.parent.url}/{location.name}")).split("/")
    part = f"#{shard.part}" if shard.part else ""
    for depth in range(1, len(steps)):
        yield "/".join(steps[-depth:]) + part
    yield f"{steps[-1]}{part}@{index}"
