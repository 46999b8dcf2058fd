"""The error rate's statistics, on outputs whose true rate is known."""

from fractions import Fraction
from math import comb

import numpy as np
import pyarrow as pa
import pytest

from capfilt.pipeline.audited import error_rate, examine, place
from capfilt.rules.columns import DECISIONS
from capfilt.rules.corrected import corrected
from capfilt.rules.corrections import Correction, Corrections
from capfilt.rules.intervals import unseen_wrong
from capfilt.store.audit import Mark

PAIRS, TRIALS = 400, 150
# The lower its score, the likelier a pair is wrong.
SCORES = np.linspace(0, 1, PAIRS)
IS_WRONG = np.random.default_rng(0).random(PAIRS) < 0.6 * (1 - SCORES)
ROWS = [
    {"position": n, "key": f"{n}", "checksum": f"{n:032x}", "source": "web", "text": f"text {n}"}
    for n in range(PAIRS)
]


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


def selection(threshold, dropped=()):
    kept = threshold <= SCORES
    table = pa.Table.from_pylist(ROWS, DECISIONS)
    for name, values in ("kept", kept), ("reason", np.where(kept, None, "below threshold")):
        field = DECISIONS.field(name)
        table = table.set_column(DECISIONS.names.index(name), field, pa.array(values, field.type))
    return corrected(table, Corrections(Correction(ROWS[n]["checksum"], "drop") for n in dropped))


def audit(order, threshold, count):
    kept = (row for row in ROWS if SCORES[row["position"]] >= threshold)
    line = sorted(kept, key=lambda row: place(order, "shard", row["position"], row["text"]))
    marks = (
        Mark(**row, right=not IS_WRONG[row["position"]], shard="shard", order=order, by_hand=False)
        for row in line[:count]
    )
    return {mark.pair: mark for mark in marks}


def marked_wrong(marks):
    return [mark.position for mark in marks.values() if not mark.right]


def trials(threshold_then, threshold_now, dropping):
    """(measured, true) after an audit of 80 pairs, in each of many orders."""
    for order in map(str, range(TRIALS)):
        marks = audit(order, threshold_then, 80)
        table = selection(threshold_now, dropping(marks))
        truth = IS_WRONG[table["kept"].to_numpy()].mean()
        if measured := error_rate([examine("shard", table, marks, order)], order):
            yield measured, truth


def coverage(results):
    return np.mean([own.low - 1e-9 <= truth <= own.high + 1e-9 for own, truth in results])


@pytest.mark.parametrize("threshold", [0.2, 0.6])
@pytest.mark.parametrize("dropping", [lambda marks: [], marked_wrong], ids=["as is", "corrected"])
def test_it_describes_the_output_after_a_higher_threshold_or_corrections(threshold, dropping):
    results = list(trials(0.2, threshold, dropping))
    assert len(results) == TRIALS
    assert coverage(results) >= 0.93
    assert np.mean([own.rate - truth for own, truth in results]) == pytest.approx(0, abs=0.01)


def test_after_a_lower_threshold_the_sample_ends_at_the_first_new_pair():
    results = list(trials(0.6, 0, lambda marks: []))
    assert 0 < len(results) < TRIALS * 0.6
    assert max(own.sampled for own, _ in results) < 15
    assert coverage(results) >= 0.93


def test_wrong_pairs_beyond_the_end_of_the_sample_still_count():
    marked = SCORES >= 0.1
    results = []
    for order in map(str, range(TRIALS)):
        findings = examine("shard", selection(0), audit(order, 0.1, PAIRS), order)
        measured = error_rate([findings], order)
        first = min(ROWS, key=lambda row: place(order, "shard", row["position"], row["text"]))
        assert (measured is not None) == marked[first["position"]]
        results += [measured] if measured else []
    assert 0 < len(results) < TRIALS
    assert all(own.rate >= own.low >= IS_WRONG[marked].sum() / PAIRS for own in results)


@pytest.mark.parametrize("share", [0.5, 1])
def test_the_interval_allows_for_corrections_among_the_unseen(share):
    others = np.flatnonzero(IS_WRONG)[:: round(1 / share)].tolist()
    assert coverage(trials(0, 0, lambda marks: [*marked_wrong(marks), *others])) >= 0.93


def test_copies_of_a_pair_count_as_often_as_they_are_kept():
    rows = [ROWS[0] | {"position": n} for n in range(9)] + [ROWS[9]]
    table = pa.Table.from_pylist([row | {"kept": True} for row in rows], DECISIONS)
    marks = (
        Mark(**ROWS[n], right=n > 0, shard="shard", order="any", by_hand=False) for n in (0, 9)
    )
    findings = examine("shard", table, {mark.pair: mark for mark in marks}, "any")
    assert error_rate([findings], "any").rate == 0.9
