"""Audit mode: the addresses that show the random sample and take its marks."""

import threading
from dataclasses import asdict

from flask import Blueprint

from capfilt.pipeline import audited
from capfilt.reviewing.catalog import Catalog, Outdated, Snapshot
from capfilt.reviewing.fields import sent
from capfilt.store.audit import Audit, Kept, RandomSample, changing_audit

# How many of the coming pairs the page is told, so that it can load their pictures in time.
LOOKAHEAD = 4

Json = dict[str, object]


def audit_routes(catalog: Catalog) -> Blueprint:
    routes, auditor = Blueprint("audit", __name__), Auditor(catalog)

    @routes.post("/audit/mark")
    def mark() -> Json:
        right, was = (sent(name, bool, required=False) for name in ("right", "was"))
        return auditor.mark(sent("sample", str, required=False), sent("number", int), right, was)

    routes.add_url_rule("/audit", view_func=auditor.state)
    routes.add_url_rule("/audit/draw", view_func=auditor.draw, methods=["POST"])
    return routes


def contents(now: Snapshot) -> list[audited.Contents]:
    return [now.answer(sheet, "contents", audited.Contents.of) for sheet in now.sheets.values()]


def mark_of(audit: Audit, kept: Kept) -> bool | None:
    return mark.right if (mark := audit.marks.get(kept.pair)) else None


class Auditor:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._lock = catalog, threading.RLock()
        self._drawn: RandomSample | None = None

    def state(self) -> Json:
        """The pairs come without their source and score, which would sway the mark."""
        now = self.catalog.now()
        audit, sample = now.audit, self._being_marked(now, now.audit)
        turn, measured = audited.turn(audit, sample), audited.error_rate(audit, sample)
        is_current = sample.version == audited.version_of(contents(now))
        index_of = {sheet.shard.name: index for index, sheet in now.sheets.items()}
        return {
            "sample": sample.version,
            "is_current": is_current,
            "size": len(sample.drawn),
            "turn": turn,
            "pairs": [
                vars(kept) | {"shard": index_of.get(kept.shard), "right": mark_of(audit, kept)}
                for kept in sample.drawn[: turn + LOOKAHEAD]
            ],
            "measured": measured and asdict(measured),
            "statement": measured and measured.statement(is_current),
            "version": now.version,
        }

    def mark(self, version: str | None, number: int, right: bool | None, was: bool | None) -> Json:
        """`was` is the mark that the page showed, so that no tab overwrites another's unseen."""
        with self._lock, changing_audit(self.catalog.root) as audit:
            sample = self._being_marked(self.catalog.now(), audit)
            reached = range(min(audited.turn(audit, sample) + 1, len(sample.drawn)))
            if sample.version != version or number not in reached:
                raise Outdated("the sample has changed; this is the pair whose turn it is")
            if mark_of(audit, sample.drawn[number]) not in (was, right):
                raise Outdated("that pair has just been marked otherwise, in another tab")
            audited.take_up(audit, sample)
            audited.give_mark(audit, number, right)
        self.catalog.forget_files()
        return self.state()

    def draw(self) -> Json:
        """Turn to the sample of the output as it is now."""
        sample = self._present(self.catalog.now())
        with self._lock, changing_audit(self.catalog.root) as audit:
            audited.take_up(audit, sample)
        self.catalog.forget_files()
        return self.state()

    def _being_marked(self, now: Snapshot, audit: Audit) -> RandomSample:
        """From its first mark on, a sample stays, whatever becomes of the output."""
        return audit.samples[-1] if audit.samples and audit.samples[-1].seen else self._present(now)

    def _present(self, now: Snapshot) -> RandomSample:
        shards, sheets = contents(now), list(now.sheets.values())
        with self._lock:
            if not self._drawn or self._drawn.version != audited.version_of(shards):
                self._drawn = audited.draw(shards, lambda number: now.table(sheets[number]))
            return self._drawn
