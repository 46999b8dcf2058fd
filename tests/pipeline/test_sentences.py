"""Captions that lose their false sentences, and the second opinion of a judge."""

import pytest

import capfilt
from capfilt.rules import reasons
from tests import helpers

LONG = "A dog runs on a lawn. A false cat sits. It is black. The sky is doubtful. A tree is wrong."
TRIMMED = "A dog runs on a lawn. The sky is doubtful. A tree is wrong."
WEB = "My dog. A false day."


class Reader:
    """Scores a text by its worst word, and notes what it was asked."""

    def __init__(self, name, **worth):
        self.name, self.worth, self.asked = name, worth, []

    def score(self, images, texts):
        self.asked += [text for each in texts for text in each]
        return [[self.worth_of(text) for text in each] for each in texts]

    def worth_of(self, text):
        return min((p for word, p in self.worth.items() if word in text), default=0.9)


FILTER = Reader("filter", false=0.1, doubtful=0.6, fair=0.8)
JUDGE = Reader("judge", wrong=0.2, unsure=0.7)
WITH_JUDGE = {"judge": f"{__name__}:JUDGE"}


@pytest.fixture
def clean(tmp_path, run):
    """Run on pictures with these captions, and return the decisions for the captions."""

    def clean(*captions, web="a dog", **options):
        members = []
        for number, caption in enumerate(captions):
            members += [(f"{number}.jpg", helpers.jpeg(number)), (f"{number}.txt", web)]
            members += [(f"{number}.json", {"long": caption})]
        if not (shard := tmp_path / "in.tar").exists():
            helpers.write_tar(shard, members)
        FILTER.asked.clear()
        JUDGE.asked.clear()
        options = {"filter": f"{__name__}:FILTER", "caption_field": "long"} | options
        assert capfilt.run(shard, run, **options).complete
        return rows(run)

    return clean


def rows(run, source="synthetic"):
    return [row for row in helpers.decisions(run) if row["source"] == source]


def written(run):
    return [sample["txt"].decode() for sample in helpers.tar_samples(run / "webdataset")]


def test_a_caption_loses_its_false_sentences(clean, run):
    cut, whole = clean(LONG, "A dog runs. The sky is blue.", web=WEB, web_threshold=0)
    assert (cut["text"], cut["original"], cut["kept"]) == (TRIMMED, LONG, True)
    assert [one["kept"] for one in cut["sentences"]] == [True, False, False, True, True]
    assert cut["itm"] > 0.6
    assert (whole["original"], whole["kept"]) == (None, True)
    assert written(run) == [WEB, TRIMMED, WEB, whole["text"]]
    assert capfilt.verify(run).ok


def test_another_cut_needs_no_model(clean, run):
    clean(LONG)
    assert clean(threshold=0.7)[0]["text"] == "A dog runs on a lawn. A tree is wrong."
    assert clean(threshold=0)[0]["text"] == LONG
    assert clean(threshold=0.5, by_sentence=False)[0]["reason"] == reasons.BELOW_THRESHOLD
    assert clean(by_sentence=True, keep_fraction=1)[0]["text"] == TRIMMED
    assert FILTER.asked == []


def test_a_caption_with_too_little_left_is_dropped_whole(clean):
    remark = "A false cat sits on a mat. The false mat is red. The light is soft."
    found = clean(remark, "A false cat. A false mat.")
    assert [row["reason"] for row in found] == [reasons.TOO_LITTLE_LEFT, reasons.BELOW_THRESHOLD]
    assert (found[0]["text"], found[0]["original"]) == (remark, None)


def test_the_other_rules_see_what_is_left(clean):
    assert clean(LONG, min_words=15)[0]["reason"] == reasons.TOO_FEW_WORDS


def test_the_caption_that_lost_least_is_the_best(clean):
    lossy = "A dog runs on a lawn. A false cat sits. A false bird flies."
    found = clean([lossy, "A dog runs on a fair lawn. The sky is fair."], best_captions=1)
    assert [row["kept"] for row in found] == [False, True]


def test_sentences_are_scored_later_only_where_there_are_several(clean, run):
    clean(LONG, "A dog.", by_sentence=False)
    assert FILTER.asked == ["a dog", LONG, "a dog", "A dog."]
    assert capfilt.select(run, by_sentence=True).samples_lacking == {"scores": 1}
    assert [row["text"] for row in clean()] == [TRIMMED, "A dog."]
    assert {"a dog", "A dog."}.isdisjoint(FILTER.asked)


def test_the_judge_is_asked_only_about_what_the_filter_keeps(clean, run):
    found = clean(LONG, "A false dog.", "A wrong dog.", web="a false day", **WITH_JUDGE)
    assert found[0]["text"] == "A dog runs on a lawn. The sky is doubtful."
    assert [row["reason"] for row in found[1:]] == ["below threshold", "rejected by the judge"]
    assert [row["judge"] for row in found] == [pytest.approx(0.9), None, pytest.approx(0.2)]
    assert not any("false" in text for text in JUDGE.asked)


def test_a_judge_joins_a_finished_run_and_leaves_it(clean, run):
    before = clean("A wrong dog.", web="a wrong day")
    assert not clean(judge=WITH_JUDGE["judge"], web_threshold=0)[0]["kept"]
    assert (FILTER.asked, JUDGE.asked) == ([], ["A wrong dog."])
    assert written(run) == ["a wrong day"]
    clean(web_threshold=0.5)
    assert (JUDGE.asked, rows(run, "web")[0]["kept"]) == (["a wrong day"], False)
    assert clean(judge="") == before


def test_no_question_is_paid_for_twice(clean, run):
    first = clean("An unsure dog.", "A false dog.", **WITH_JUDGE)
    assert not clean(judge_threshold=0.8)[0]["kept"]
    assert JUDGE.asked == []
    looser = capfilt.select(run, judge_threshold=0.5, threshold=0.05)
    assert looser.samples_lacking == {"opinions": 1}
    assert rows(run)[1]["reason"] == reasons.NOT_YET_JUDGED
    assert clean()[1]["kept"]
    assert JUDGE.asked == ["A false dog."]
    assert clean(threshold=0.5) == first


def test_damaged_opinions_are_asked_for_again(clean, run):
    first = clean(LONG, **WITH_JUDGE)
    (table,) = (run / "work/opinions").rglob("*.parquet")
    table.write_bytes(b"junk")
    assert clean() == first
    assert JUDGE.asked


def test_the_runner_up_stands_in_for_a_rejected_candidate(data, run, models):
    options = models | {"candidates": 4, "threshold": 0, "policy": "synthetic"}
    capfilt.run(data / "00.tar", run, **options)
    best = [row["text"] for row in rows(run) if row["kept"]]
    strict = Reader("strict", **{best[0]: 0.1})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{__name__}.JUDGE", strict)
        capfilt.run(data / "00.tar", run, **WITH_JUDGE)
    kept = [row["text"] for row in rows(run) if row["kept"]]
    assert len(strict.asked) == 2 * len(best)
    assert kept[0] != best[0]
    assert kept[1:] == best[1:]
