"""How much one sample may hold, in all of its files together."""

from collections.abc import Collection

from capfilt.settings.reading import ReadSettings

MAX_FILES = 1000
MAX_BYTES = 256 * 2**20
TOO_MANY_FILES = f"sample of over {MAX_FILES:,} files"
TOO_MANY_BYTES = "sample too large in all; raise --max-member-bytes"


def most_bytes(settings: ReadSettings) -> int:
    return max(MAX_BYTES, 4 * settings.max_member_bytes)


def excess(sizes: Collection[int], settings: ReadSettings) -> str | None:
    """Return why none of a sample's files should be read, or None. A file over `--max-member-bytes`
    is never read, so it doesn't count towards the total."""
    if len(sizes) > MAX_FILES:
        return TOO_MANY_FILES
    total = sum(size for size in sizes if size <= settings.max_member_bytes)
    return TOO_MANY_BYTES if total > most_bytes(settings) else None
