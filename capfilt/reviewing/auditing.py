"""Audit mode: the next pair of the random order, and its mark."""

import threading
from dataclasses import asdict
from functools import partial
from typing import cast

from capfilt.errors import UsageError
from capfilt.pipeline import audited
from capfilt.reviewing.browsing import Json
from capfilt.reviewing.catalog import Catalog, Outdated, Sheet, Snapshot
from capfilt.rules.corrected import uncorrected
from capfilt.store.audit import Mark, Pair, changing_audit


def findings(now: Snapshot, order: str) -> list[audited.Findings]:
    def of(sheet: Sheet) -> audited.Findings:
        examine = partial(audited.examine, sheet.shard.name, marks=now.marks(sheet), order=order)
        return now.answer(sheet, ("audit", order), examine)

    return list(map(of, now.sheets.values()))


def order_of(now: Snapshot) -> str:
    return audited.present_order(now.run, now.audit, now.corrections)


def sheet_of(now: Snapshot, pair: audited.Placed) -> Sheet:
    return cast(Sheet, now.sheet_named(pair.shard))


class Auditor:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._lock = catalog, threading.Lock()
        self._marked: list[Pair] = []

    def state(self) -> Json:
        """The pairs come without their source and score, which would sway the mark."""
        now = self.catalog.now()
        shards = findings(now, order := order_of(now))
        measured = audited.error_rate(shards, order)
        return {
            "next": [
                {name: getattr(pair, name) for name in ("position", "checksum", "text")}
                | {"shard": sheet_of(now, pair).shard.index}
                for pair in audited.next_in_line(shards)
            ],
            "pairs": sum(shard.kept for shard in shards),
            "wrong": sum(not mark.right for shard in shards for _, mark in shard.marked),
            "measured": measured and asdict(measured),
            "can_restart": order != audited.fresh_order(now.run, now.corrections),
            "version": now.version,
        }

    def mark(self, pair: Pair, right: bool) -> Json:
        """Only the pair whose turn it is can be marked."""
        with self._lock:
            now = self.catalog.now()
            waiting = audited.next_in_line(findings(now, order := order_of(now)))
            if not waiting or pair != (waiting[0].checksum, waiting[0].text):
                raise Outdated("the run has changed, and it is another pair's turn")
            turn, sheet = waiting[0], sheet_of(now, waiting[0])
            rows = now.rows(sheet, turn.position, turn.checksum)
            row = next(row for row in rows if row["kept"] and row["text"] == turn.text)
            by_hand = (turn.position, *pair) not in audited.kept_pairs(
                uncorrected(now.table(sheet))
            )
            where = {name: row[name] for name in ("source", "shard", "position", "key")}
            with changing_audit(self.catalog.root) as audit:
                audit.orders[audited.scores_name(now.run)] = order
                audit.marks[pair] = Mark(*pair, right, **where, order=order, by_hand=by_hand)
            self._marked.append(pair)
            return self._after_writing()

    def undo(self) -> Json:
        with self._lock:
            if not self._marked:
                raise UsageError("there is no mark to undo")
            with changing_audit(self.catalog.root) as audit:
                audit.marks.pop(self._marked[-1], None)
            self._marked.pop()
            return self._after_writing()

    def restart(self) -> Json:
        """Draws a new sample, if corrections have changed the output since the last was drawn."""
        with self._lock:
            now = self.catalog.now()
            if (order := audited.fresh_order(now.run, now.corrections)) == order_of(now):
                raise UsageError("nothing has been corrected since this sample was drawn")
            with changing_audit(self.catalog.root) as audit:
                audit.orders[audited.scores_name(now.run)] = order
            self._marked.clear()
            return self._after_writing()

    def _after_writing(self) -> Json:
        self.catalog.forget_files()
        return self.state()
