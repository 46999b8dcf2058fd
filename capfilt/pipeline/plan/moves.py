"""Recognises an input in a new place, or under a renewed token, so that it keeps its results."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from capfilt.errors import ShardError
from capfilt.io.images import checksum
from capfilt.io.storage import Location
from capfilt.io.tables import read_table
from capfilt.readers.reading import read_shard
from capfilt.records import Entry, Shard, by_source, fingerprint
from capfilt.store.decisions import decisions_file
from capfilt.store.run import Run

COMPARED_SAMPLES = 3
# A size or a time stamp that more inputs share tells nothing.
MOST_INPUTS_A_MARK = 10


def follow_moves(run: Run, earlier: list[Shard], found: list[Shard]) -> list[Shard]:
    """Return the `earlier` shards, each at the address where it has now been `found`."""
    before, now = by_source(earlier), by_source(found)
    departed = {url: shards for url, shards in before.items() if url not in now}
    arrived = {url: shards for url, shards in now.items() if url not in before}
    inputs_with: dict[object, list[str]] = {}
    for url, shards in arrived.items() if departed else ():
        for mark in marks(shards):
            inputs_with.setdefault(mark, []).append(url)
    moves = {}
    for url, shards in departed.items():
        telling = (inputs_with.get(mark, []) for mark in marks(shards))
        shared = Counter(new for urls in telling if len(urls) <= MOST_INPUTS_A_MARK for new in urls)
        likely = (new for new, _ in shared.most_common() if new in arrived)
        if new := next((new for new in likely if is_same(run, shards, arrived[new])), None):
            moves[url] = new
            del arrived[new]
    return [
        replace(shard, url=moves[shard.url], origin=shard.stored_as)
        if shard.url in moves
        else shard
        for shard in earlier
    ]


def carried_over(found: list[Shard], earlier: list[Shard]) -> list[Shard]:
    """Return the `found` shards. One that has only moved points at the tables that it has."""
    known = {shard.identity: shard for shard in earlier}

    def successor(shard: Shard) -> Shard:
        if not (old := known.get(shard.identity)) or not is_alike(old, shard):
            return replace(shard, origin=None, is_pruned=False)
        origin = None if old.stored_as == (shard.url, shard.version) else old.stored_as
        return replace(shard, origin=origin, is_pruned=old.is_pruned)

    return list(map(successor, found))


def is_alike(old: Shard, new: Shard) -> bool:
    """A listing's version is a hash of its entries, so an unchanged one is not hashed again."""
    return (bool(old.entries) and old.version == new.version) or state(old) == state(new)


def state(shard: Shard) -> str:
    """The shard's version, without the addresses of its files."""
    if not shard.entries:
        return shard.version
    return fingerprint(
        [
            (e.key, e.columns, {name: file[1:] for name, file in e.files.items()})
            for e in shard.entries
        ]
    )


def picture_mark(entry: Entry) -> tuple[str, int] | None:
    return (entry.key, entry.files[entry.image][1]) if entry.image in entry.files else None


def marks(shards: list[Shard]) -> set[object]:
    """Marks that outlast a move or a copy: sizes, with names or time stamps."""
    first, location = shards[0], Location(shards[0].url)
    if first.entries:
        return {mark for shard in shards for e in shard.entries if (mark := picture_mark(e))}
    size = first.version.partition(":")[0]
    return {(size, location.name), (size, location.without_secrets), first.version}


def is_same(run: Run, old: list[Shard], new: list[Shard]) -> bool:
    """Another dataset may have the same names and sizes, so some pictures are compared too."""
    stored, probe = old[0], new[0]
    if len({(Location(s.url).without_secrets, s.version) for s in (stored, probe)}) == 1:
        return True
    if stored.entries:
        shared = marks(old) & marks(new)
        if 2 * len(shared) <= len(marks(old)):
            return False
        stored = next(shard for shard in old if marks([shard]) & shared)
        wanted = marks([stored])
        entries = (e for shard in new for e in shard.entries if picture_mark(e) in wanted)
        probe = replace(probe, entries=tuple(islice(entries, COMPARED_SAMPLES)))
    passes = [run.human] if stored.trusted else filter(None, (run.scores, run.captions))
    tables = [run.table(of, stored) for of in passes]
    reading = run.human.reading if stored.trusted else run.settings.reading
    for table in (*tables, decisions_file(run, stored)):
        with suppress(ShardError, OSError):
            known = set(read_table(table)[0]["checksum"].to_pylist())
            samples = islice(read_shard(probe, reading), COMPARED_SAMPLES)
            found = [checksum(sample.image) for sample in samples if sample.image is not None]
            return known.issuperset(found) and (bool(found) or state(stored) == state(new[0]))
    return state(stored) == state(new[0])
