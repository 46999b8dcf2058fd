"""The error rate's statistics, on outputs whose true rate is known."""

import os
from collections import defaultdict
from fractions import Fraction
from math import comb

import numpy as np
import pyarrow as pa
import pytest

from capfilt.pipeline import audited
from capfilt.rules.intervals import unseen_wrong
from capfilt.store.audit import Audit

PICTURES, MARKS, TRIALS = 600, 80, int(os.environ.get("CAPFILT_AUDITS", "200"))
CHECKSUMS = [f"{n:032x}" for n in range(PICTURES)]


@pytest.mark.parametrize(("population", "sampled"), [(30, 1), (30, 10), (30, 30), (90, 25)])
def test_the_interval_holds_the_truth_95_times_in_100_whatever_it_is(population, sampled):
    unseen = population - sampled
    bounds = [unseen_wrong(found, sampled, unseen) for found in range(sampled + 1)]
    for truth in range(population + 1):
        held = sum(
            comb(truth, found) * comb(population - truth, sampled - found)
            for found, (low, high) in enumerate(bounds)
            if low <= truth - found <= high
        )
        assert Fraction(held, comb(population, sampled)) >= Fraction(95, 100)


@pytest.mark.parametrize(
    ("wrong", "sampled", "expected"), [(10, 100, (0.0490, 0.1762)), (0, 100, (0, 0.0362))]
)
def test_in_a_large_run_it_is_clopper_and_pearsons(wrong, sampled, expected):
    bounds = [count / 10**9 for count in unseen_wrong(wrong, sampled, 10**9)]
    assert bounds == pytest.approx(expected, abs=1e-4)


class Output:
    """Three shards of unequal size. A text says whether it is wrong, and only the marks read it."""

    def __init__(self, texts, kept):
        self.texts, self.kept = np.array(texts, object), kept
        columns = {"shard": ["a"] * PICTURES, "position": np.arange(PICTURES), "key": CHECKSUMS}
        table = pa.table(columns | {"checksum": CHECKSUMS, "text": texts, "kept": kept})
        self.tables = [table[:50], table[50:400], table[400:]]
        self.shards = [audited.Contents.of(table) for table in self.tables]
        self.version = audited.version_of(self.shards)
        self.truth = np.mean([text.startswith("wrong") for text in self.texts[kept]])

    def audit(self, audit, marks=MARKS, skips=lambda kept: False):
        audited.take_up(audit, audited.draw(self.shards, self.tables.__getitem__))
        for _ in range(marks):
            if (number := audited.turn(audit, audit.samples[-1])) < len(audit.samples[-1].drawn):
                kept = audit.samples[-1].drawn[number]
                right = None if skips(kept) else not kept.text.startswith("wrong")
                audited.give_mark(audit, number, right)
        return audit


def written(rng, scores, worst):
    """The lower its score, the likelier a text is wrong."""
    is_wrong = rng.random(PICTURES) < worst * (1 - scores)
    return [f"{'wrong' if wrong else 'right'} {worst}" for wrong in is_wrong]


def trial(seed):
    """Yield what was done, the figure that is then published, and the true rate of its version."""
    rng = np.random.default_rng(seed)
    scores = rng.random(PICTURES)
    first = Output(texts := written(rng, scores, 0.6), scores > 0.2)
    audit = first.audit(Audit())
    yield "nothing", (figure := audited.published(audit, first.version)), first.truth
    skipping = first.audit(Audit(), skips=lambda k: "wrong" in k.text and k.position % 3 == 0)
    yield "skips of wrong pairs", audited.published(skipping, first.version), first.truth

    marked_wrong = np.isin(
        range(PICTURES), [m.position for m in audit.marks.values() if not m.right]
    )
    rescored = rng.random(PICTURES)
    changes = {
        "edits of those marked wrong": Output(np.where(marked_wrong, "mended", texts), first.kept),
        "drops of those marked wrong": Output(texts, first.kept & ~marked_wrong),
        "a cut past half of them": Output(texts, scores > np.median(scores[marked_wrong])),
        "a lower threshold": Output(texts, scores > 0),
        "a new model": Output(written(rng, rescored, 0.3), rescored > 0.2),
    }
    for change, output in changes.items():
        assert audited.published(audit, output.version) == figure
        assert figure.version == first.version != output.version
        again = output.audit(Audit(dict(audit.marks), audit.samples))
        measured = audited.published(again, output.version)
        assert measured.version == output.version
        yield change, measured, output.truth


def test_the_published_interval_covers_the_truth_after_any_change(monkeypatch):
    """`pytest -s` prints the figures of docs/audit.md."""
    monkeypatch.setattr(audited, "MOST_DRAWN", 150)
    covered, errors = defaultdict(list), defaultdict(list)
    for seed in range(TRIALS):
        for change, measured, truth in trial(seed):
            covered[change].append(measured.low - 1e-9 <= truth <= measured.high + 1e-9)
            errors[change].append(measured.rate - truth)
    for change in covered:
        print(f"{change}: {np.mean(covered[change]):.1%}, off by {np.mean(errors[change]):+.2%}")
    assert min(map(np.mean, covered.values())) >= 0.93
    del covered["skips of wrong pairs"]  # Skips widen the interval, and may sway the rate.
    assert np.mean(list(covered.values())) < 0.98
    assert max(abs(np.mean(errors[change])) for change in covered) < 0.01


def test_earlier_marks_alone_give_a_figure_only_if_they_cover_the_whole_sample():
    rng = np.random.default_rng(0)
    first = Output(written(rng, rng.random(PICTURES), 0.6), np.ones(PICTURES, bool))
    audit = first.audit(Audit(), marks=PICTURES - 20)
    marked = {mark.position: mark.right for mark in audit.marks.values()}
    flattered = Output(first.texts, np.array([marked.get(n, True) for n in range(PICTURES)]))
    assert audited.published(flattered.audit(audit, 0), flattered.version).version == first.version
    vouched = Output(first.texts, np.array([marked.get(n, False) for n in range(PICTURES)]))
    measured = audited.published(vouched.audit(audit, 0), vouched.version)
    assert (measured.version, measured.rate, measured.high) == (vouched.version, 0, 0)
