"""The counts that a summary adds up over shards."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from capfilt.records import SOURCES
from capfilt.selection.reasons import AFTER_THRESHOLD
from capfilt.selection.scores import is_source

PROGRESS = {reason: step for step, reason in enumerate(AFTER_THRESHOLD, 1)}


def tally(decisions: pa.Table) -> dict[str, Any]:
    sample, kept = decisions["position"].to_numpy(), decisions["kept"].to_numpy()
    lost = ~np.isin(sample, sample[kept])
    dropped: dict[int, str] = {}
    reasons = decisions["reason"].filter(lost).to_pylist()
    for position, reason in zip(sample[lost].tolist(), reasons, strict=True):
        # A sample is dropped for the reason of the text that came furthest.
        if PROGRESS.get(reason, 0) > PROGRESS.get(dropped.setdefault(position, reason), 0):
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
