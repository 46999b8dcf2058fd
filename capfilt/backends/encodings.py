"""Remembers what the models made of recent images, so that a file that repeats is encoded once."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from cachetools import LRUCache

from capfilt.io.prefetch import Decoded

if TYPE_CHECKING:
    from torch import Tensor

Encode = Callable[[Sequence[Decoded]], "Tensor"]

# Each model's cache grows with the batch size, which reflects the device's memory.
BYTES_PER_BATCH_ROW = 16 * 2**20
# A smaller tensor counts as this many bytes, which limits the number of entries.
SMALLEST_ENTRY = 2**14


class Encodings:
    """A worker keeps one cache for each shard. `RecentTexts` explains why."""

    def __init__(self, batch_size: int) -> None:
        self._room = BYTES_PER_BATCH_ROW * batch_size
        self._by_model: dict[Hashable, LRUCache[str | None, Tensor]] = {}

    def of(self, model: Hashable, images: Sequence[Decoded], encode: Encode) -> "Tensor":
        """Return a row for each image. `encode` is given only the files that are new to `model`."""
        import torch

        recent = self._by_model.setdefault(model, LRUCache(self._room, getsizeof=size_of))
        rows = {i.checksum: recent[i.checksum] for i in images if i.checksum in recent}
        if new := {i.checksum: i for i in images if i.checksum not in rows}:
            encoded = encode(list(new.values()))
            for checksum, row in zip(new, encoded, strict=True):
                rows[checksum] = row
                if size_of(row) <= self._room:
                    recent[checksum] = row.clone()  # A view would hold on to its whole batch.
            if len(new) == len(images):
                return encoded
        return torch.stack([rows[image.checksum] for image in images])


def size_of(row: "Tensor") -> int:
    return max(row.nbytes, SMALLEST_ENTRY)
