"""Gives shards the numbers and names that they keep for the life of a run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from capfilt.io.storage import Location
from capfilt.readers.fields import printable
from capfilt.records import Shard
from capfilt.redaction import public_name, redacted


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
    """Yield the file's name, then that name with more and more of its folders in front.

    A web URL's folders may hold a token, so there the index tells two files of one name apart.
    """
    location = Location(shard.url)
    path = f"/{public_name(shard.url)}" if location.is_http else redacted(shard.url)
    steps = printable(path).split("/")
    part = f"#{shard.part}" if shard.part else ""
    for depth in range(1, len(steps)):
        yield "/".join(steps[-depth:]) + part
    yield f"{steps[-1]}{part}@{index}"
