"""Tells capfilt's files in RUN from the user's, which are never overwritten or removed."""

from collections.abc import Collection, Iterable

from capfilt.errors import UsageError
from capfilt.io.storage import Location
from capfilt.settings.layout import DECISIONS, REPORT_FILE, SUMMARY_FILE
from capfilt.store.run import Run
from capfilt.store.work_files import as_json

CLAIMS = "claims.json"
TOP = "."


class Claims:
    """The names that capfilt has taken in each folder of RUN.

    A name is claimed while it is free, and before its file is written. So a file stays known as
    capfilt's even if its receipt is lost. An output shard's files are claimed by their stems,
    since a picture's suffix is known only once it is written.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        stored = run.files.read_with_spare(CLAIMS, lambda by: {k: set(v) for k, v in by.items()})
        self._stored = stored is not None
        self._names = stored or {}
        if stored is None and run.files.names("receipts"):  # They are lost, and not just unwritten.
            decisions = {f"{shard.stem}.parquet" for shard in run.shards}
            self._names = {TOP: {SUMMARY_FILE, REPORT_FILE}, DECISIONS: decisions}

    def __getitem__(self, folder: str) -> set[str]:
        return self._names.get(folder, set())

    def require_free(self, folder: str, names: Iterable[str]) -> None:
        if unclaimed := set(names) - self[folder]:
            place = self.run.root if folder == TOP else self.run.root / folder
            if (info := place.info()) and not info.is_folder:
                raise in_the_way(place)
            nested = {name for name in unclaimed if "/" in name and (place / name).info()}
            if taken := nested | (unclaimed & place.names()):
                raise in_the_way(place / min(taken))

    def claim(self, folder: str, names: Collection[str]) -> None:
        self.require_free(folder, names)
        self.settle(folder, {*names, *self[folder]})

    def settle(self, folder: str, names: Iterable[str]) -> None:
        """Claim these names, and give up all others in the folder."""
        if (claimed := {*names}) != self[folder] or not self._stored:
            self._names[folder], self._stored = claimed, True
            self.save()

    def save(self) -> None:
        stored = {folder: sorted(names) for folder, names in sorted(self._names.items()) if names}
        self.run.files.write_with_spare(CLAIMS, as_json(stored))


def in_the_way(file: Location) -> UsageError:
    return UsageError(
        f"{file} would be overwritten, and capfilt did not write it; "
        "move it, or give -o a new folder"
    )
