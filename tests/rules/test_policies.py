import math

import pyarrow as pa
import pytest

from capfilt.rules.columns import ANNOTATIONS
from capfilt.rules.reasons import BELOW_THRESHOLD, NOT_CHOSEN
from capfilt.rules.tally import tally
from capfilt.rules.verdicts import Verdicts
from capfilt.settings.selecting import SelectSettings

# A text's name gives its sample and its source.
MARGINS = {
    "0w": 2,
    "0s": 3,
    "0s'": 1,
    "1w": -1,
    "1s": 1,
    "1s'": 2,
    "2w": 0,
    "2s": -2,
    "3w": -900,
    "3s": -1,
}
ROWS = [
    {
        "position": int(text[0]),
        "source": "web" if "w" in text else "synthetic",
        "text": text,
        "margin": margin,
    }
    for text, margin in MARGINS.items()
]
SCORES = pa.Table.from_pylist([*ROWS, {"position": 4, "problem": "unreadable image"}], ANNOTATIONS)


def decide(scores, shard, policy, threshold):
    verdicts = Verdicts(scores, SelectSettings(threshold=threshold, policy=policy))
    verdicts.apply_policy()
    return verdicts.decisions(shard)


@pytest.mark.parametrize(
    ("policy", "threshold", "kept"),
    [
        ("both", 0.5, "0w 0s 0s' 1s 1s' 2w"),
        ("both", 0.8, "0w 0s 1s'"),
        ("both", 0, " ".join(MARGINS)),
        ("web", 0.5, "0w 2w"),
        ("synthetic", 0.5, "0s 0s' 1s 1s'"),
        ("best", 0.5, "0s 1s' 2w"),
        ("best", 0, "0s 1s' 2w 3s"),
        ("web-else-synthetic", 0.5, "0w 1s' 2w"),
    ],
)
def test_policies(policy, threshold, kept):
    rows = decide(SCORES, "shard", policy, threshold).to_pylist()
    assert [row["text"] for row in rows if row["kept"]] == kept.split()
    assert all((row["reason"] is None) == row["kept"] for row in rows)


def test_rows_and_counts():
    decisions = decide(SCORES, "shard", "web", 0.5)
    rows = decisions.to_pylist()
    assert rows[0]["itm"] == pytest.approx(1 / (1 + math.exp(-2)))
    assert [row["reason"] for row in rows[3:5]] == [BELOW_THRESHOLD, NOT_CHOSEN]
    assert (rows[-1]["itm"], rows[-1]["reason"]) == (None, "unreadable image")
    counts = tally(decisions)
    assert (counts["samples_read"], counts["samples_kept"]) == (5, 2)
    assert counts["samples_dropped"] == {NOT_CHOSEN: 1, BELOW_THRESHOLD: 1, "unreadable image": 1}
    assert counts["texts_read"] == {"web": 4, "synthetic": 6}
