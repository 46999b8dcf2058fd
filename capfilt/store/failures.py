"""Why each failed shard failed: RUN/work/errors."""

import logging
import traceback
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from capfilt.errors import describe
from capfilt.io.damage import parsed
from capfilt.io.storage import Location
from capfilt.records import Shard
from capfilt.redaction import redacted

Step = Literal["annotate", "describe", "select", "export"]

log = logging.getLogger("capfilt")


class Failures:
    def __init__(self, work: Location) -> None:
        self.folder = work / "errors"
        self._of_this_command: dict[str, str] = {}  # On a full disk, these are the only record.

    def record(self, step: Step, shard: Shard, error: Exception) -> None:
        log.error("shard %s failed: %s", shard.name, describe(error), extra={"error": error})
        self._of_this_command[shard.name] = describe(error)
        record = {"shard": shard.name, "url": shard.url, "cause": describe(error)}
        record["traceback"] = "".join(traceback.format_exception(error))
        with suppress(OSError):
            (self.folder / f"{shard.stem}.{step}.json").write_json(redacted(record))

    def clear(self, step: Step, shards: Iterable[Shard]) -> None:
        for name in self.folder.names() & {f"{shard.stem}.{step}.json" for shard in shards}:
            (self.folder / name).remove()

    def among(self, shards: Iterable[Shard]) -> dict[str, str]:
        """Return each failed shard's name, with the cause."""
        by_stem, failed = {shard.stem: shard for shard in shards}, {}
        for name in sorted(self.folder.names()):
            if shard := by_stem.get(name.partition(".")[0]):
                file = self.folder / name
                cause = parsed(file, lambda record: redacted(str(record["cause"])))
                failed[shard.name] = cause or f"the record of why, {file}, is damaged"
        return failed | self._of_this_command
