"""`--drop-near-duplicates`: which of a run's pictures are copies of each other."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from capfilt.copies.groups import grouped
from capfilt.io.tables import read_table
from capfilt.pipeline.copies import stored
from capfilt.progress import Progress
from capfilt.records import Shard
from capfilt.settings.pictures import COPIES
from capfilt.store.state import RunDir


def groups_of_copies(run: RunDir, shards: Sequence[Shard], progress: Progress) -> pa.Table | None:
    """If the rules need them. Only a change of the pictures leads to a new search."""
    if not run.settings.selecting.copies.drop_near_duplicates:
        return None
    of, web = run.pictures[COPIES], [shard for shard in shards if not shard.trusted]
    sizes = {name: info.size for name, info in run.folder(of).children().items()}
    name = stored.name_for(of.fingerprint, [(own, sizes[own]) for own in map(of.file_name, web)])

    def tables() -> Iterator[pa.Table]:
        progress.start("gathering the pictures", len(web), "pictures")
        for shard in web:
            yield (table := read_table(run.table(of, shard))[0])
            progress.advance(1, len(table))

    def search() -> pa.Table:
        from capfilt.copies.search import find_pairs  # It imports faiss.

        return find_pairs(tables(), progress)

    folder = stored.folder(run, "pairs")
    pairs = stored.made_once(folder / name, search)
    stored.remove_all_but(folder, [name])
    return grouped(pairs, run.settings.selecting.copies.least_likeness)
