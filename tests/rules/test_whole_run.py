"""The SQL, against the same rules written as plain loops."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from capfilt.records import Shard
from capfilt.rules import reasons, whole_run
from capfilt.rules.columns import ANNOTATIONS
from capfilt.rules.verdicts import Verdicts
from capfilt.rules.whole_run import comparing
from capfilt.settings.selecting import SelectSettings


def random_rows(seed):
    """Few images, texts and scores, so that copies and ties abound."""
    rng, rows = random.Random(seed), []
    for shard in range(4):
        for position in range(15):
            sample = {"shard": shard, "position": position, "checksum": f"{rng.randrange(35)}"}
            for source in rng.choice([["synthetic"], ["web", "synthetic", "synthetic"]]):
                text = rng.choice(["a {}", " A  {} "]).format(rng.randrange(20))
                rows += [sample | {"source": source, "text": text, "margin": rng.randint(-3, 5)}]
    return rows


def decide(rows, **rules):
    settings = SelectSettings.build(rules)
    shards = {
        shard: Verdicts(
            pa.Table.from_pylist([row for row in rows if row["shard"] == shard], ANNOTATIONS),
            settings,
        )
        for shard in sorted({row["shard"] for row in rows})
    }
    with comparing(settings) as comparison:
        for shard, verdicts in shards.items():
            comparison.add(
                comparison.entries(Shard(shard, "", "webdataset", "", ""), shard, verdicts)
            )
        comparison.settle()
        for shard, verdicts in shards.items():
            comparison.apply(shard, verdicts)
            verdicts.apply_policy()
    return [reason for verdicts in shards.values() for reason in verdicts.reason]


def plainly(rows, least_margin, fraction):
    fate = [reasons.BELOW_THRESHOLD if row["margin"] < least_margin else None for row in rows]

    def left():
        return sorted((i for i, f in enumerate(fate) if not f), key=lambda i: -rows[i]["margin"])

    originals, copies = {}, Counter()
    for index in sorted(left(), key=lambda i: rows[i]["source"] != "web"):
        place = rows[index]["shard"], rows[index]["position"]
        if originals.setdefault(rows[index]["checksum"], place) != place:
            fate[index] = reasons.DUPLICATE
    for index in left():
        copies[text := tuple(rows[index]["text"].lower().split())] += 1
        if copies[text] > 2:
            fate[index] = reasons.REPEATED
    for index in left()[int(len(left()) * fraction + 0.5) :]:
        fate[index] = reasons.OUTSIDE_FRACTION
    return fate


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("threshold", "least_margin"), [(0, -9), (0.5, 0)])
@pytest.mark.parametrize("rows_per_insert", [40, 1000])
def test_all_three_rules(seed, threshold, least_margin, rows_per_insert, monkeypatch):
    monkeypatch.setattr(whole_run, "ROWS_PER_INSERT", rows_per_insert)
    rows = random_rows(seed)
    rules = {"drop_duplicates": True, "max_repeats": 2, "keep_fraction": 0.6}
    fates = decide(rows, threshold=threshold, **rules)
    assert fates == plainly(rows, least_margin, 0.6)
    assert {reasons.DUPLICATE, reasons.REPEATED, reasons.OUTSIDE_FRACTION, None} <= set(fates)


@pytest.mark.parametrize("policy", ["best", "web-else-synthetic"])
def test_with_one_text_an_image_the_fraction_is_of_images(policy):
    assert decide(random_rows(0), keep_fraction=0.25, policy=policy).count(None) == 15


def test_the_fraction_is_of_the_policys_source():
    rows = random_rows(0)
    web = sum(row["source"] == "web" for row in rows)
    assert decide(rows, keep_fraction=0.5, policy="web").count(None) == (web + 1) // 2
    assert set(decide(rows, keep_fraction=1)) == {None}


def test_unjudged_texts_stand_outside_the_fraction():
    rows = [
        {"shard": 0, "position": at, "source": "web", "text": text, "margin": at}
        for at, text in enumerate(["犬", "a", "b"])
    ]
    kept = decide(rows, keep_fraction=0.5, keep_other_scripts=True)
    assert kept == [None, reasons.OUTSIDE_FRACTION, None]
    assert decide(rows, keep_fraction=0.5)[0] == reasons.OTHER_SCRIPT


def test_nothing_passes():
    fates = decide(random_rows(0), threshold=1, keep_fraction=0.5, drop_duplicates=True)
    assert set(fates) == {reasons.BELOW_THRESHOLD}


def test_a_caption_that_the_policy_discards_is_no_copy():
    texts = [(0, "web", "a cat", 2), (0, "synthetic", "a dog", 5), (1, "synthetic", "a dog", 3)]
    rows = [
        {"shard": 0, "position": at, "source": source, "text": text, "margin": margin}
        for at, source, text, margin in texts
    ]
    fates = decide(rows, max_repeats=1, policy="web-else-synthetic")
    assert fates == [None, reasons.NOT_CHOSEN, None]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("policy", ["best", "web-else-synthetic"])
def test_a_text_is_over_the_limit_only_if_that_many_copies_are_kept(seed, policy):
    rows = random_rows(seed)
    texts = [tuple(row["text"].lower().split()) for row in rows]
    for cut in ({"threshold": 0}, {"keep_fraction": 0.7}):
        fates = decide(rows, max_repeats=2, policy=policy, **cut)
        kept = Counter(text for text, fate in zip(texts, fates, strict=True) if not fate)
        assert max(kept.values()) == 2
        over = {text for text, fate in zip(texts, fates, strict=True) if fate == reasons.REPEATED}
        assert "keep_fraction" in cut or {kept[text] for text in over} == {2}
