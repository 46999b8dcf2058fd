import pyarrow as pa
import pytest

from capfilt.io.tables import to_bytes
from capfilt.rules.columns import DECISIONS
from capfilt.rules.corrected import corrected, uncorrected
from capfilt.rules.corrections import Correction, Corrections, Undo
from capfilt.rules.reasons import (
    ABOUT_THE_PICTURE,
    DUPLICATE,
    NOT_CHOSEN,
    PASSED_OVER,
    TOO_SMALL,
)
from capfilt.rules.reasons import BELOW_THRESHOLD as LOW

SUM = "a" * 32
DROPPED, REPLACED = "dropped by hand", "replaced by hand"


def sample(*texts, position=0, key="a.jpg", checksum=SUM):
    """A text is its words, the rules' reason, and perhaps its margin. Web texts start with w."""
    return [
        {"position": position, "key": key, "checksum": checksum, "width": 4, "height": 3}
        | {"source": text and ("web" if text[0] == "w" else "synthetic"), "text": text}
        | {"kept": reason is None, "reason": reason, "margin": margin[0] if margin else None}
        for text, reason, *margin in texts
    ]


def line(action, text=None, replaces=None, **more):
    return Correction(SUM, action, text, replaces, **more)


def apply(rows, *lines, policy="both"):
    rules = pa.Table.from_pylist(rows + sample(("w", None), position=9, checksum="b"), DECISIONS)
    table = corrected(rules, Corrections(lines), policy)
    assert to_bytes(uncorrected(table)) == to_bytes(rules)
    assert corrected(table, Corrections(lines), policy).equals(table, check_metadata=True)
    *own, other = table.to_pylist()
    assert other["kept"]
    assert all(row["kept"] == (row["reason"] is None) for row in own)
    return own


def kept(rows, *lines, **options):
    return [row["text"] for row in apply(rows, *lines, **options) if row["kept"]]


USUAL = sample(("w1", None), ("c1", None), ("c2", PASSED_OVER))
EDIT = line("edit", "mine", "c1", source="synthetic")


@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        ([], ["w1", "c1"]),
        ([line("drop")], []),
        ([line("drop"), line("undo")], ["w1", "c1"]),
        ([line("drop"), line("keep")], ["w1", "c1"]),
        ([line("drop", " w1\n")], ["c1"]),
        ([line("keep", "c2")], ["w1", "c1", "c2"]),
        ([line("choose", "c2")], ["w1", "c2"]),
        ([line("choose", "c2"), line("choose", "c1")], ["w1", "c1"]),
        ([line("write", "mine")], ["mine"]),
        ([line("write", "mine"), line("keep", "w1")], ["w1", "mine"]),
        ([line("write", "mine"), line("edit", "better", "mine")], ["better"]),
        ([EDIT], ["w1", "mine"]),
        ([EDIT, line("drop")], []),
        ([line("drop"), EDIT], ["w1", "mine"]),
        ([EDIT, line("edit", "better", "mine")], ["w1", "better"]),
        ([EDIT, line("edit", "better", "c1")], ["w1", "better"]),
        ([EDIT, line("edit", "c1", "mine")], ["w1", "c1"]),
        ([EDIT, line("edit", "too", "w1")], ["too", "mine"]),
        ([line("keep", "c2"), line("edit", "mine", "c2")], ["w1", "c1", "mine"]),
        ([line("choose", "c2"), line("edit", "mine", "c2")], ["w1", "mine"]),
        ([line("choose", "c2"), line("drop", "c2")], ["w1"]),
        ([EDIT, line("drop", "mine")], ["w1"]),
        ([EDIT, line("drop", "w1"), line("undo", "mine")], ["c1"]),
    ],
)
def test_later_lines_win(lines, texts):
    assert kept(USUAL, *lines) == texts


def test_the_replaced_text_stays_with_a_reason():
    rows = apply(USUAL, EDIT)
    assert [(r["source"], r["reason"]) for r in rows] == [
        *(("web", None), ("synthetic", REPLACED), ("synthetic", PASSED_OVER), ("edited", None))
    ]
    assert (rows[3]["margin"], rows[3]["width"], rows[3]["key"]) == (None, 4, "a.jpg")


def test_an_edit_of_one_caption_leaves_the_others():
    assert kept(sample(("c1", None), ("c2", None)), EDIT) == ["c2", "mine"]


def test_a_new_captioner_does_not_add_to_what_a_person_has_settled():
    anew = sample(("w1", None), ("c7", None), ("c8", None))
    assert kept(anew, EDIT) == ["w1", "mine"]
    chosen = apply(anew, line("choose", "c2", source="synthetic"))
    assert [(r["text"], r["source"]) for r in chosen if r["kept"]][1:] == [("c2", "synthetic")]
    assert kept(anew, line("drop", "c1")) == ["w1", "c7", "c8"]


@pytest.mark.parametrize("policy", ["best", "web-else-synthetic", "web"])
def test_an_edit_takes_the_place_of_the_policys_choice(policy):
    assert kept(sample(("w1", None), ("c1", NOT_CHOSEN)), EDIT, policy=policy) == ["mine"]


def test_a_kept_picture_gets_its_best_text():
    small = sample(("w1", TOO_SMALL, 2), ("c1", TOO_SMALL, -1), ("c2", TOO_SMALL, 1))
    assert kept(small, line("keep")) == ["w1"]
    assert kept(small, line("keep"), policy="synthetic") == ["c2"]
    assert kept(small, line("drop", "w1"), line("keep")) == ["c2"]
    assert kept(sample(("w1", TOO_SMALL)), line("keep")) == ["w1"]


def test_a_picture_without_a_text_needs_one_and_a_broken_one_stays_out():
    assert kept(sample((None, "no text")), line("keep")) == []
    assert kept(sample((None, "no text")), line("write", "mine")) == ["mine"]
    broken = [row | {"width": None} for row in sample((None, "unreadable image"))]
    assert kept(broken, line("write", "mine")) == []


def test_copies_share_their_corrections_until_they_get_their_own():
    both = USUAL + sample(("w2", LOW), ("c1", None), position=1, key="b.jpg")
    edit = line("edit", "mine", "c1", key="a.jpg")
    assert kept(both, edit) == ["w1", "mine", "mine"]
    assert kept(both, edit, line("edit", "other", "c1", key="b.jpg")) == ["w1", "mine", "other"]


def test_a_duplicate_comes_back_only_if_it_is_kept_by_name():
    both = USUAL + sample(("w2", DUPLICATE), position=1, key="b.jpg")
    assert kept(both, EDIT, line("keep", key="a.jpg")) == ["w1", "mine"]
    assert kept(both, line("keep", key="b.jpg")) == ["w1", "c1", "w2"]


def test_editing_a_chosen_web_text_brings_back_no_other():
    several = sample(("w1", None), ("w2", None), ("c1", None))
    assert kept(several, line("choose", "w2"), line("edit", "mine", "w2")) == ["c1", "mine"]


@pytest.mark.parametrize("reason", ABOUT_THE_PICTURE)
def test_only_a_keep_overrides_a_rule_about_pictures(reason):
    rows = sample(("c1", reason))
    for said in (EDIT, line("write", "mine"), line("choose", "c1")):
        assert kept(rows, said) == []
    assert kept(rows, EDIT, line("keep")) == ["mine"]
    assert kept(rows, line("keep"), line("drop"), EDIT) == []


def test_a_line_for_one_copy_leaves_the_others_alone():
    both = sample(("w1", None)) + sample(("w1", None), position=1, key="b.jpg")
    assert kept(both, line("edit", "mine", "w1", key="a.jpg")) == ["mine", "mine"]
    assert kept(both, line("edit", "mine", "w1", key="a.jpg", only=True)) == ["mine", "w1"]
    both = [row | {"shard": "photos#2"} for row in both]
    assert kept(both, line("drop", key="b.jpg", only=True, shard="photos")) == ["w1"]
    assert kept(both, line("drop", key="b.jpg", only=True, shard="another")) == ["w1", "w1"]


def test_an_undo_takes_back_one_change_but_no_text_that_a_later_line_builds_on():
    first = [line("edit", "mine", "c1", change="a"), line("drop", "w1", change="a")]
    later = line("edit", "better", "mine", change="b")
    assert kept(USUAL, *first, Undo("a")) == ["w1", "c1"]
    assert kept(USUAL, *first, later, Undo("a")) == ["w1", "better"]
    assert kept(USUAL, *first, later, Undo("a"), Undo("b")) == ["w1", "c1"]
    assert Corrections([*first, Undo("a")]).digest is None


@pytest.mark.parametrize("now", ["c1.", "c1. c2.", "c1. c2. c3."])
@pytest.mark.parametrize(
    ("said", "texts"),
    [
        (("drop", "c1. c2."), []),
        (("keep", "c1. c2."), ["c1. c2."]),
        (("edit", "mine", "c1. c2."), ["mine"]),
        (("edit", "c1. c2. c3.", "c1. c2."), ["c1. c2. c3."]),
    ],
)
def test_a_line_holds_however_the_caption_is_cut_later(now, said, texts):
    whole = "c1. c2. c3."
    table = pa.Table.from_pylist(sample((now, None), ("c4", None)), DECISIONS)
    table = table.append_column(
        "original", pa.array([whole if now != whole else None, None], "str")
    )
    rows = corrected(table, Corrections([line(*said, source="synthetic", original=whole)]))
    assert sorted(row["text"] for row in rows.to_pylist() if row["kept"]) == sorted([*texts, "c4"])
