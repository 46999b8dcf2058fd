"""Eight bytes for each sample, which tell where a picture is in the run without reading it.

A correction follows its picture's checksum, and so it reaches every copy of the picture. A person
means the sample that they see, so the lines for a picture that has copies must name that sample.
"""

from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from capfilt.rules.apply_corrections import Row, is_spare_copy
from capfilt.rules.corrected import is_among, samples, uncorrected
from capfilt.rules.corrections import input_name
from capfilt.rules.reasons import DUPLICATE, NEAR_DUPLICATE

# The upper 40 bits are the start of a checksum, and the lower 24 a hash of the key. If they agree
# by chance, a line names its sample though it need not.
Identities = NDArray[np.uint64]
# In place of the key's hash: a copy that the rules drop for another with the same bytes.
SPARE = np.uint64(2**24 - 1)


def of_pictures(checksums: Iterable[str | None]) -> Identities:
    digits = "".join(f"{(checksum or '')[:10]:0<16}" for checksum in checksums)
    return np.frombuffer(bytes.fromhex(digits), ">u8").astype(np.uint64)


def of_samples(checksums: Iterable[str | None], keys: Iterable[str]) -> Identities:
    hashes = np.array([crc32(key.encode()) for key in keys], np.uint64)
    return of_pictures(checksums) | hashes % SPARE


def of_shard(decisions: pa.Table) -> Identities:
    """One for each sample, sorted."""
    positions, firsts = np.unique(decisions["position"].to_numpy(), return_index=True)
    found = of_samples(*(decisions[name].take(firsts).to_pylist() for name in ("checksum", "key")))
    ruled = uncorrected(decisions)
    is_copy = is_among(ruled, "reason", [DUPLICATE, NEAR_DUPLICATE])
    if copies := pc.unique(ruled["position"].filter(is_copy)).to_pylist():
        spare = [r[0]["position"] for r in samples(ruled, "position", copies) if is_spare_copy(r)]
        found[np.isin(positions, spare)] |= SPARE
    return np.sort(found)


def count_between(held: Identities, least: Identities, most: Identities) -> NDArray[np.intp]:
    return held.searchsorted(most, "right") - held.searchsorted(least)


def addresses(rows: Sequence[Row], shard: Identities, run: Identities) -> list[dict[str, Any]]:
    """For each row of one shard: the fields with which a correction reaches its sample alone.
    Spare copies still follow the copy that is kept, since a later selection may keep one of them.
    """
    own = of_samples((row["checksum"] for row in rows), (row["key"] for row in rows))
    is_spare = count_between(shard, own, own) == 0
    copies = count_between(run, own & ~SPARE, (own | SPARE) - np.uint64(1))
    namesakes = count_between(run, own, own)
    return [
        {"checksum": row["checksum"], "key": row["key"]}
        | ({"only": True} if spare or alike > 1 else {})
        | ({"shard": input_name(row["shard"])} if spare or same > 1 else {})
        for row, spare, alike, same in zip(rows, is_spare, copies, namesakes, strict=True)
    ]
