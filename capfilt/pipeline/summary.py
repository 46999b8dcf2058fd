"""What a run has come to: `summary.json`, and what the API returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

from capfilt.pipeline.audit import measured_error_rate
from capfilt.pipeline.select import Selected, total
from capfilt.pipeline.trial import Estimate, estimate
from capfilt.records import SYNTHETIC
from capfilt.redaction import redacted
from capfilt.rules.audited import ErrorRate
from capfilt.store.migrations import FORMAT_VERSION
from capfilt.store.ownership import SUMMARY_FILE, TOP
from capfilt.store.state import RunDir


@dataclass(frozen=True)
class Summary:
    format_version: int
    samples_read: int
    samples_kept: int
    samples_dropped: dict[str, int]
    """Reason -> count. Read = kept + dropped."""
    texts_read: dict[str, int]
    """By source."""
    texts_kept: dict[str, int]
    pairs_kept: int
    pairs_written: int
    """Of the current selection: 0 between a new selection and its export."""
    shards: int
    shards_pending: int
    shards_failed: dict[str, str]
    """Name -> cause."""
    shards_salvaged: dict[str, str]
    settings: dict[str, Any]
    models: dict[str, dict[str, Any]]
    estimate: Estimate | None
    """Only a trial has one."""
    tokens: dict[str, int] = field(default_factory=dict)
    """`prompt_tokens` and `completion_tokens`, as a captioning server has counted them."""
    candidates_passed_over: int = 0
    """Those of the synthetic `texts_read` that lost to a better candidate."""
    pairs_outdated: int = 0
    """Those in the output that are of an earlier selection or input, or in a damaged file."""
    samples_lacking: dict[str, int] = field(default_factory=dict)
    """How many lack `captions`, or `scores`, that were skipped and that the rules would now use."""
    error_rate: ErrorRate | None = None
    """Of the kept pairs, if an audit in `capfilt review` has measured it."""

    @property
    def texts_judged(self) -> dict[str, int]:
        """`texts_read`, with one caption for each that was asked for."""
        return {
            source: count - self.candidates_passed_over * (source == SYNTHETIC)
            for source, count in self.texts_read.items()
        }

    @property
    def complete(self) -> bool:
        return not (self.shards_failed or self.shards_pending)

    def as_json(self) -> dict[str, Any]:
        """An error rate that has not been measured is left out."""
        return {k: v for k, v in asdict(self).items() if k != "error_rate" or v}

    def save(self, run: RunDir) -> None:
        run.ledger.claim(TOP, [SUMMARY_FILE])
        (run.root / SUMMARY_FILE).write_json(self.as_json())


def summarize(
    run: RunDir, selection: list[Selected], pairs_written: int = 0, pairs_outdated: int = 0
) -> Summary:
    failed, kept = run.failures(), total(selection, "texts_kept")
    return Summary(
        format_version=FORMAT_VERSION,
        samples_read=sum(selected.receipt["samples_read"] for selected in selection),
        samples_kept=sum(selected.receipt["samples_kept"] for selected in selection),
        samples_dropped=total(selection, "samples_dropped"),
        texts_read=total(selection, "texts_read"),
        texts_kept=kept,
        pairs_kept=sum(kept.values()),
        pairs_written=pairs_written,
        shards=len(run.shards),
        shards_pending=len(run.shards) - len({s.shard.name for s in selection} | failed.keys()),
        shards_failed=redacted(failed),
        shards_salvaged={
            s.shard.name: s.receipt["salvaged"] for s in selection if s.receipt["salvaged"]
        },
        settings=redacted(dict(sorted(run.applied_settings.items()))),
        models=redacted(run.models),
        estimate=estimate(run, selection),
        tokens=total(selection, "tokens"),
        candidates_passed_over=sum(s.receipt.get("candidates_passed_over", 0) for s in selection),
        pairs_outdated=pairs_outdated,
        samples_lacking=total(selection, "samples_lacking"),
        error_rate=measured_error_rate(run, selection),
    )
