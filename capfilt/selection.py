"""Decides which texts to keep, from stored scores alone."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from capfilt.config import Policy
from capfilt.records import HUMAN, SOURCES, SYNTHETIC, WEB
from capfilt.tables import DECISIONS

Mask = NDArray[np.bool_]

BELOW_THRESHOLD = "below threshold"
NOT_CHOSEN = "not chosen by the policy"


def probability(margin: Any) -> NDArray[np.float64]:
    return 0.5 + 0.5 * np.tanh(np.asarray(margin, np.float64) / 2)  # A sigmoid that can't overflow.


def decide(scores: pa.Table, shard: str, policy: Policy, threshold: float) -> pa.Table:
    """One shard's decisions, row for row with its scores."""
    sample = scores["position"].to_numpy()
    margin = scores["margin"].to_numpy()
    itm = probability(margin)
    passing = itm >= threshold
    web, synthetic = passing & is_source(scores, WEB), passing & is_source(scores, SYNTHETIC)
    match policy:
        case "both":
            kept = web | synthetic
        case "web":
            kept = web
        case "synthetic":
            kept = synthetic
        case "best":
            kept = best_of_each(sample, margin, passing)
        case "web-else-synthetic":
            kept = web | best_of_each(sample, margin, synthetic & ~np.isin(sample, sample[web]))
    kept = kept | is_source(scores, HUMAN)
    verdict = pc.if_else(kept, None, pc.if_else(passing, NOT_CHOSEN, BELOW_THRESHOLD))
    added = {
        "shard": pa.repeat(shard, len(scores)),
        "itm": pa.array(itm, mask=np.isnan(itm)),
        "kept": pa.array(kept),
        "reason": pc.coalesce(scores["problem"], verdict),
    }
    columns = [added[name] if name in added else scores[name] for name in DECISIONS.names]
    return pa.Table.from_arrays(columns, schema=DECISIONS)


def is_source(table: pa.Table, source: str) -> Mask:
    return pc.equal(table["source"], source).fill_null(False).to_numpy()


def best_of_each(sample: NDArray[Any], margin: NDArray[Any], candidates: Mask) -> Mask:
    """Each sample's highest-scoring candidate; the first of them in a tie."""
    rows = np.flatnonzero(candidates)
    ranked = rows[np.argsort(-margin[rows], kind="stable")]
    best = np.zeros_like(candidates)
    best[ranked[np.unique(sample[ranked], return_index=True)[1]]] = True
    return best


def tally(decisions: pa.Table) -> dict[str, Any]:
    """The counts that a summary adds up over shards."""
    sample, kept = decisions["position"].to_numpy(), decisions["kept"].to_numpy()
    lost = ~np.isin(sample, sample[kept])
    dropped: dict[int, str] = {}
    reasons = decisions["reason"].filter(lost).to_pylist()
    for position, reason in zip(sample[lost].tolist(), reasons, strict=True):
        if dropped.get(position) != NOT_CHOSEN:  # A text passed, so the threshold is not to blame.
            dropped[position] = reason
    sources = {source: mask for source in SOURCES if (mask := is_source(decisions, source)).any()}
    return {
        "samples_read": len(np.unique(sample)),
        "samples_kept": len(np.unique(sample[kept])),
        "samples_dropped": dict(Counter(dropped.values())),
        "texts_read": {source: int(mask.sum()) for source, mask in sources.items()},
        "texts_kept": {source: int((mask & kept).sum()) for source, mask in sources.items()},
        "most_kept_per_image": {
            source: int(np.bincount(sample[mask & kept]).max(initial=0))
            for source, mask in sources.items()
        },
    }
