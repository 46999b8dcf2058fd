from collections import Counter
from itertools import groupby

import pytest

import capfilt
from capfilt import UsageError
from tests.helpers import captions, decisions


@pytest.fixture
def options(models, ensemble):
    return models | {"filter": ensemble}


def by_image(run):
    rows = [row for row in decisions(run) if row["source"] == "synthetic"]
    return [list(own) for _, own in groupby(rows, lambda row: row["key"])]


def test_the_best_of_eight_is_kept_from_one_vit_pass(data, run, options, vit_images):
    summary = capfilt.run(data, run, **options, threshold=0)
    for rows in by_image(run):
        assert Counter(row["reason"] for row in rows) == {None: 1, "not the best candidate": 7}
        assert max(rows, key=lambda row: row["itm"])["kept"]
    assert (summary.pairs_written, summary.candidates_passed_over) == (30, 7 * 15)
    assert sum(vit_images) == 15 + 1  # The other is the grey of the prior.


def test_several_captions_are_the_best_different_candidates(data, run, options):
    capfilt.run(data, run, **options, num_captions=2, candidates=3, threshold=0, top_k=1)
    assert {(len(rows), sum(row["kept"] for row in rows)) for rows in by_image(run)} == {(6, 1)}
    capfilt.run(data, run, top_k=50)
    assert {sum(row["kept"] for row in rows) for rows in by_image(run)} == {2}


def test_a_rule_chooses_again_with_no_model(data, run, options, vit_images):
    capfilt.run(data, run, **options, threshold=0)
    vit_images.clear()
    capfilt.select(run, rank_by="itc")
    assert all(max(rows, key=lambda row: row["itc"])["kept"] for rows in by_image(run))
    assert vit_images == []


def test_a_candidate_that_passes_the_rules_beats_a_higher_one_that_fails(data, run, options):
    capfilt.run(data, run, **options, threshold=0, at_most=["synthetic:counts=0"])
    for rows in by_image(run):
        allowed = [row["itm"] for row in rows if not row["counts"]]
        assert [row["itm"] for row in rows if row["kept"]] == sorted(allowed)[-1:]


def test_an_image_whose_candidates_all_fail_counts_one_rejection(data, run, options):
    capfilt.run(data, run, **options, threshold=1)
    for rows in by_image(run):
        assert Counter(row["reason"] for row in rows)["below threshold"] == 1


def test_one_candidate_is_the_caption_that_another_filter_gets(data, tmp_path, options, models):
    capfilt.run(data, tmp_path / "one", **options, candidates=1)
    capfilt.run(data, tmp_path / "other", **models)
    assert captions(tmp_path / "one") == captions(tmp_path / "other")
    assert len(captions(tmp_path / "other")) == 15


def test_a_change_of_filter_alone_keeps_the_captions(data, tmp_path, options, models):
    for first, second in (options, models), (models, options):
        run = tmp_path / first["filter"].name
        capfilt.run(data, run, **first)
        before = captions(run)
        capfilt.run(data, run, filter=second["filter"])
        assert captions(run) == before


def test_new_captions_are_drawn_as_the_filter_wants_them(data, run, options, models):
    capfilt.run(data, run, **options)
    capfilt.run(data, run, filter=models["filter"], seed=1)
    assert len(captions(run)) == 15
    capfilt.run(data, run, filter=options["filter"], seed=2)
    assert len(captions(run)) == 8 * 15


def test_another_filter_named_only_after_captioning_is_warned_of(
    data, run, options, models, caplog
):
    capfilt.plan(data, run, **options)
    capfilt.caption(run)
    capfilt.score(run, filter=models["filter"])
    assert "caption again with --candidates 1" in caplog.text


def test_greedy_decoding_draws_one(data, run, options):
    with pytest.raises(UsageError, match="give --candidates 1"):
        capfilt.run(data, run, **options, decoding="greedy", candidates=2)
    capfilt.run(data, run.with_name("usual"), **options, decoding="greedy")
    assert len(captions(run.with_name("usual"))) == 15


def test_the_passes_one_by_one_give_what_a_run_gives(data, tmp_path, options):
    capfilt.run(data, tmp_path / "whole", **options)
    capfilt.plan(data, steps := tmp_path / "steps", **options)
    for step in (capfilt.caption, capfilt.score, capfilt.select):
        step(steps)
    assert decisions(steps) == [pytest.approx(r, abs=1e-4) for r in decisions(tmp_path / "whole")]
