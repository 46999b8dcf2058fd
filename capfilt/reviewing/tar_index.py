"""Goes straight to one picture of a plain tar."""

from collections.abc import Iterator

from capfilt.io import images
from capfilt.io.storage import Location, is_gzip
from capfilt.readers import grouping, tar
from capfilt.readers.fields import SIDECARS


class TarIndex:
    """Where a plain tar's members lie. It is read once, and only as far as it has to be."""

    def __init__(self, location: Location, most_bytes: int) -> None:
        self.location, self.most_bytes = location, most_bytes
        self._spans: dict[str, list[tuple[int, int]]] = {}
        self._unread = self._members()

    def _members(self) -> Iterator[tar.Member]:
        with self.location.open() as file:
            if not is_gzip(file):
                # Skipping a remote member would cost a request.
                yield from tar.members(file, -1 if self.location.is_local else self.most_bytes)

    def find(self, key: str, checksum: str) -> bytes | None:
        """Return a picture's bytes, or None if they aren't found, as in a compressed tar. Keys may
        repeat, so the checksum picks the member."""
        spans = self._spans.setdefault(grouping.family(key), [])
        tried = 0
        while True:
            for offset, size in spans[tried:]:
                with self.location.open() as file:
                    file.seek(offset)
                    if images.checksum(data := file.read(size)) == checksum:
                        return data
            tried = len(spans)
            if not (member := next(self._unread, None)):
                return None
            is_text = grouping.suffix(member.name) in SIDECARS
            if member.offset and member.size <= self.most_bytes and not is_text:
                family_spans = self._spans.setdefault(grouping.family(member.name), [])
                family_spans.append((member.offset, member.size))
