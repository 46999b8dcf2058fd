"""The error rate of a selection, as the marks of `capfilt review` measure it."""

import logging

from capfilt.errors import UsageError
from capfilt.io.tables import read_table
from capfilt.pipeline.select import Selected
from capfilt.rules.audited import ErrorRate, error_rate, examine, present_order
from capfilt.store.audit import AUDIT, read_audit
from capfilt.store.corrections import read_corrections
from capfilt.store.state import RunDir

log = logging.getLogger("capfilt")


def measured_error_rate(run: RunDir, selection: list[Selected]) -> ErrorRate | None:
    """Without marks, no decision is read."""
    try:
        audit = read_audit(run.root)
    except UsageError as error:  # No reason to hold back the data.
        log.warning("no error rate is stated: %s", error)
        return None
    if not audit.marks or run.settings.sharing.part:
        return None
    order = present_order(run, audit, read_corrections(run.root))
    shards = [
        examine(own.shard.name, read_table(own.decisions(run))[0], audit.marks, order)
        for own in selection
    ]
    if not (measured := error_rate(shards, order)) and any(shard.kept for shard in shards):
        log.warning(
            "no error rate is stated: the marks in %s are no random sample of what is now kept; "
            "go on with the audit in `capfilt review`",
            run.root / AUDIT,
        )
    return measured
