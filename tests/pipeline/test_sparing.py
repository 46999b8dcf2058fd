"""Model time goes only where a rule can use it, and what was skipped is made when it is needed."""

import shutil

import pytest
from PIL import Image

import capfilt
from tests import helpers
from tests.helpers import encode, write_tar
from tests.own_models import INSTANT, ColourFilter, Colours
from tests.pipeline.test_random_mishaps import killed_after

STAND_IN = {"policy": "web-else-synthetic", "caption_when": "needed"}


class Watched(Colours):
    """Each picture has a width of its own, by which the tests know it."""

    def __init__(self):
        self.seen = []

    def caption(self, images):
        self.seen += [image.width for image in images]
        return [
            f"{text} {image.width}"
            for text, image in zip(super().caption(images), images, strict=True)
        ]


class Graded(ColourFilter):
    """A web text is its own score; a caption gets 0.95."""

    def __init__(self):
        self.seen = []

    def score(self, images, texts):
        self.seen += [text for own in texts for text in own]
        grade = lambda text: 0.95 if text.startswith("some") else float(text)  # noqa: E731
        return [[{"itm": grade(text), "words": 1} for text in own] for own in texts]


@pytest.fixture
def own():
    return {"captioner": Watched(), "filter": Graded()}


def shard(path, texts, first=40):
    members = []
    for width, text in enumerate(texts, first):
        members += [(f"{width}.jpg", encode(helpers.picture(width, (width, width))))]
        members += [(f"{width}.txt", text)] if text else []
    return write_tar(path, members)


@pytest.fixture
def data(tmp_path):
    shard(tmp_path / "data/0.tar", ["0.9", "0.2", "0.6", None])
    shard(tmp_path / "data/1.tar", ["0.8", "0.9"], first=44)
    return tmp_path / "data"


def output(run):
    return [(own["txt"], own["jpg"]) for own in helpers.tar_samples(run / "webdataset")]


def lacking(run):
    return {row["key"]: row["lacks"] for row in capfilt.decisions(run) if row.get("lacks")}


def forget(own):
    for model in own.values():
        model.seen.clear()


def test_only_the_needed_captions_are_made(data, run, own):
    summary = capfilt.run(data, run, **own, **STAND_IN)
    assert own["captioner"].seen == [41, 43]
    assert len(own["filter"].seen) == 5 + 2
    assert (summary.samples_kept, summary.samples_lacking) == (6, {})
    capfilt.run(data, run.with_name("always"), **own, policy="web-else-synthetic")
    assert output(run) == output(run.with_name("always"))


def test_a_stricter_select_says_what_it_lacks_and_run_makes_only_that(data, run, own):
    capfilt.run(data, run, **own, **STAND_IN)
    forget(own)
    assert capfilt.select(run, threshold=0.85).samples_lacking == {"captions": 2}
    assert lacking(run) == {"42": "captions", "44": "captions"}
    assert capfilt.status(run).samples_lacking == {"captions": 2}
    assert capfilt.run(data, run, **own).samples_lacking == {}
    assert own["captioner"].seen == [42, 44]
    assert [text[:4] for text in own["filter"].seen] == ["some", "some"]
    capfilt.run(data, run.with_name("always"), **own, policy="web-else-synthetic", threshold=0.85)
    assert output(run) == output(run.with_name("always"))
    assert capfilt.verify(run).ok


@pytest.mark.parametrize(
    "later", [{"caption_when": "always"}, {"policy": "both"}, {"keep_fraction": 0.5}], ids=str
)
def test_rules_that_may_use_any_caption_get_all(data, run, own, later):
    capfilt.run(data, run, **own, **STAND_IN)
    capfilt.run(data, run, **own, **later)
    assert sorted(own["captioner"].seen) == list(range(40, 46))


def test_the_default_policy_saves_nothing_and_says_so(data, run, own, caplog):
    capfilt.run(data, run, **own, caption_when="needed")
    assert len(own["captioner"].seen) == 6
    assert "--policy web-else-synthetic" in caplog.text


def test_the_web_policy_needs_no_caption(data, run, own):
    summary = capfilt.run(data, run, **own, caption_when="needed", policy="web")
    assert own["captioner"].seen == []
    assert summary.samples_dropped == {"below threshold": 1, "no text": 1}
    assert capfilt.select(run, policy="web-else-synthetic").samples_dropped == {
        "below threshold": 1,
        "not yet captioned": 1,
    }


def test_a_text_that_repeats_too_often_gets_its_stand_in(data, run, own):
    summary = capfilt.run(data, run, **own, **STAND_IN, max_repeats=1)
    assert own["captioner"].seen == list(range(40, 46))  # Any web text may turn out a repeat.
    assert (summary.samples_kept, summary.samples_lacking) == (6, {})


def test_the_stages_and_parts_spare_captions_too(data, run, own):
    capfilt.plan(data, run, **own, **STAND_IN)
    for part in ("0/2", "1/2"):
        capfilt.caption(run, **own, part=part)
    capfilt.score(run, **own)
    assert (own["captioner"].seen, len(own["filter"].seen)) == ([41, 43], 7)
    capfilt.select(run, threshold=0.85)
    for part in ("0/2", "1/2"):
        capfilt.run(data, run, **own, part=part)
    assert own["captioner"].seen == [41, 43, 42, 44]
    assert capfilt.export(run).samples_kept == 6


def test_pictures_that_are_too_small_meet_no_model_until_the_rule_is_relaxed(data, run, own):
    summary = capfilt.run(data, run, **own, min_side=44)
    assert own["captioner"].seen == [44, 45]
    assert len(own["filter"].seen) == 4
    assert summary.samples_dropped == {"image under --min-side": 4}
    summary = capfilt.select(run, min_side=42)
    assert lacking(run) == {"42": "scores", "43": "captions"}
    assert summary.samples_kept == 2
    capfilt.run(data, run, **own)
    assert own["captioner"].seen == [44, 45, 42, 43]
    capfilt.run(data, run.with_name("direct"), **own, min_side=42)
    assert output(run) == output(run.with_name("direct"))


def test_caption_and_score_fill_in_as_well(data, run, own):
    capfilt.run(data, run, **own, min_side=44)
    capfilt.select(run, min_side=0)
    capfilt.caption(run, **own)
    capfilt.score(run, **own)
    summary = capfilt.export(run)
    assert (summary.samples_kept, summary.samples_lacking) == (6, {})
    assert sorted(own["captioner"].seen) == list(range(40, 46))


def test_a_stricter_rule_gives_up_no_stored_score(data, run, own):
    capfilt.run(data, run, **own)
    capfilt.run(data, run, **own, min_side=44)
    assert capfilt.select(run, min_side=0).samples_kept == 6


@pytest.fixture
def with_blank(tmp_path):
    blank = encode(Image.new("RGB", (50, 50), "white"))
    members = [("a.jpg", blank), ("a.txt", "0.9"), ("b.jpg", helpers.jpeg(1)), ("b.txt", "0.9")]
    return write_tar(tmp_path / "blank.tar", members)


def test_a_blank_picture_is_dropped_whatever_the_threshold(with_blank, run, own):
    summary = capfilt.run(with_blank, run, **own, threshold=0)
    assert (summary.samples_dropped, own["captioner"].seen) == ({"blank image": 1}, [40])
    assert capfilt.run(with_blank, run, **own, keep_blank=True).samples_kept == 2


def test_sharpness_is_stored_and_can_be_a_rule(with_blank, run, own):
    capfilt.run(with_blank, run, **own, keep_blank=True)
    summary = capfilt.select(run, at_least="sharpness=0.01")
    assert summary.samples_dropped == {"sharpness under 0.01": 1}
    assert {row["key"]: row["sharpness"] > 0 for row in capfilt.decisions(run)} == {
        "a": False,
        "b": True,
    }


def test_a_field_named_sharpness_keeps_its_meaning(tmp_path, run, own):
    members = [("a.jpg", helpers.jpeg(1)), ("a.txt", "0.9"), ("a.json", {"sharpness": 70})]
    data = write_tar(tmp_path / "own.tar", members)
    assert capfilt.run(data, run, **own, at_least="sharpness=50").samples_kept == 1


def test_the_command_says_how_to_fill_in(data, run, cli):
    capfilt.run(data, run, **INSTANT, min_side=44)
    outcome = cli("select", run, "--min-side", 0)
    assert "3 of the images lack scores" in outcome.err
    assert "`capfilt run` makes only those" in outcome.err
    assert (outcome.status, cli("export", run).status) == (0, 1)
    assert cli("run", data, "-o", run).status == 0


def test_identical_files_are_encoded_once(tmp_path, run, models, vit_images):
    members = [
        own for n in range(12) for own in ((f"{n}.jpg", helpers.jpeg(n % 2)), (f"{n}.txt", "red"))
    ]
    capfilt.run(write_tar(tmp_path / "same.tar", members), run, **models, batch_size=4)
    assert sum(vit_images) == 2
    margins = [row["margin"] for row in capfilt.decisions(run) if row["source"] == "web"]
    assert margins == pytest.approx(margins[:2] * 6, abs=1e-5)
    assert margins[0] != pytest.approx(margins[1], abs=1e-5)


def test_blips_vit_never_sees_a_picture_whose_text_passes(data, run, captioner, family, vit_images):
    models = {"captioner": captioner, "filter": family("siglip"), "device": "cpu"}
    capfilt.run(data, run, **models, **STAND_IN, threshold=0)
    assert vit_images == [1]


def test_the_ensemble_encodes_a_picture_once_for_both_steps(
    data, run, captioner, ensemble, vit_images
):
    models = {"captioner": captioner, "filter": ensemble, "device": "cpu"}
    capfilt.run(data, run.with_name("always"), **models, policy="web-else-synthetic", threshold=1)
    always = sum(vit_images)
    capfilt.run(data, run, **models, **STAND_IN, threshold=1)
    assert sum(vit_images) == 2 * always
    assert helpers.captions(run) == helpers.captions(run.with_name("always"))


def test_a_kill_while_filling_in_loses_nothing(data, run, own):
    capfilt.run(data, run, **own, **STAND_IN, min_side=42)
    rules = {"min_side": 0, "threshold": 0.85, "max_repeats": 1}
    whole = shutil.copytree(run, run.with_name("whole"))
    capfilt.run(data, whole, **own, **rules)
    for changes in range(0, 40, 3):
        killed = shutil.copytree(run, run.with_name(f"killed-{changes}"))
        with killed_after(changes):
            capfilt.run(data, killed, **own, **rules)
        assert capfilt.run(data, killed, **own, **rules).samples_lacking == {}
        assert output(killed) == output(whole)
