"""Answers that have been paid for, kept one by one until their shard's table holds them."""

from functools import cached_property
from typing import Any

from capfilt.io.damage import recalled
from capfilt.io.storage import Location, for_each


class Journal:
    """One shard's answers. Each is a file, since an object store can't append to one."""

    def __init__(self, folder: Location, stem: str, shard_name: str = "") -> None:
        self.folder, self.prefix, self.shard_name = folder, f"{stem}-", shard_name

    def _list(self) -> set[str]:
        return {name for name in self.folder.names() if name.startswith(self.prefix)}

    @cached_property
    def _from_before(self) -> set[str]:
        return self._list()

    def recall(self, key: str) -> Any:
        """An answer that an earlier attempt at the shard was given, or None."""
        name = f"{self.prefix}{key}.json"
        return (
            recalled(self.folder / name, lambda read: read) if name in self._from_before else None
        )

    def keep(self, key: str, answer: Any) -> None:
        (self.folder / f"{self.prefix}{key}.json").write_json(answer, indent=None)

    def clear(self) -> None:
        for_each(Location.remove, [self.folder / name for name in self._list()])
