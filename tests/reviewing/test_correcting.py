"""What a person does to one sample reaches that sample and that text, and nothing else."""

import json
import random

import pytest

import capfilt
from tests import helpers
from tests.reviewing import zoo


def kept(sample):
    return {row["text"] for row in sample["texts"] if row["kept"]}


def test_a_copy_is_corrected_alone(serve, pets):
    client, before = serve(pets), zoo.written(pets)
    samples = client.samples()
    client.correct(samples[1], "write", text="the first")
    client.correct(samples[31], "drop")
    client.correct(samples[4], "drop")
    del before["02 again"], before["04"]
    assert zoo.written(pets) == before | {"01": ["the first"]}
    assert client.keys(fate="corrected") == ["01", "04", "02"]
    # A line names its sample only as far as it must, so that it can follow a renamed picture.
    lines = map(json.loads, (pets / "corrections.jsonl").read_text().splitlines()[1:])
    assert [(line.get("only"), line.get("shard")) for line in lines] == [
        *((True, None), (True, "2.tar"), (None, None))
    ]


def test_a_spare_copy_follows_the_kept_one_but_not_the_other_way(serve, pets):
    capfilt.select(pets, drop_duplicates=True)
    samples = (client := serve(pets)).samples()
    client.correct(samples[30], "drop")
    client.correct(samples[2], "write", text="mine")
    capfilt.select(pets, drop_duplicates=False)
    written = zoo.written(pets)
    assert ("01" in written, "twin" in written) == (True, False)
    assert written["02"] == written["02 again"] == ["mine"]


def test_a_sample_that_has_changed_since_it_was_seen_is_not_overwritten(serve, pets):
    sample = (client := serve(pets)).samples()[0]
    client.correct(sample, "write", text="first", seen=sample["seen"])
    answer = client.ask("correct", sample | {"action": "write", "text": "second"})
    assert (answer.status, kept(client.samples()[0])) == (409, {"first"})


@pytest.mark.parametrize("policy", ["both", "best", "web"])
def test_any_history_does_what_each_button_says(serve, pets, policy):
    capfilt.select(pets, policy=policy)
    client, rng = serve(pets), random.Random(policy)
    for sample in rng.sample(client.samples(fate="kept"), 3):
        history, typed = [], set()
        for step in range(12):
            history.append(before := sample)
            text, new = rng.choice(sample["texts"])["text"], f"mine {step}"
            match rng.choice(["toggle", "toggle", "edit", "edit", "choose", "write", "picture"]):
                case "toggle":
                    action = "drop" if text in kept(before) else "keep"
                    sample = client.correct(sample, action, text=text)
                    assert kept(sample) == kept(before) ^ {text}
                case "edit":
                    sample = client.correct(sample, "edit", text=new, replaces=text)
                    wanted = kept(before) - {text} | {new}
                    assert {new} <= kept(sample) <= wanted
                    assert kept(sample) == wanted or text not in kept(before)
                    typed.add(new)
                case "choose":
                    sample = client.correct(sample, "choose", text=text)
                    assert {text} <= kept(sample) <= kept(before) | {text}
                case "write":
                    sample = client.correct(sample, "write", text=new)
                    assert kept(sample) == {new}
                    typed.add(new)
                case "picture":
                    sample = client.correct(sample, "drop" if kept(sample) else "keep")
            assert typed <= {row["text"] for row in sample["texts"]}
            place = {name: sample[name] for name in ("shard", "position")}
            tagged = client.post(
                "preview",
                query={},
                all=False,
                ticked=[[*place.values(), sample["checksum"]]],
                change={"add_tag": "tag"},
            )["examples"]
            after = {" ".join(words for words, _ in text) for one in tagged for text in one["new"]}
            assert after == {f"{text}, tag" for text in kept(sample)}
            assert not any(one["same"] for one in tagged)
        for before in reversed(history):
            client.undo()
            assert client.get("again", **place)["samples"] == [before]


@pytest.mark.parametrize("action", ["drop", "keep"])
def test_a_caption_stays_as_it_was_settled_when_the_cut_changes(serve, pets, action):
    (sample,) = (client := serve(pets)).samples(search="linked")
    caption = " ".join(zoo.SENTENCES[::2])
    client.correct(sample, action, text=caption)
    capfilt.select(pets, threshold=0.05)
    assert zoo.written(pets)["linked"] == ["a bird", *([caption] if action == "keep" else [])]


def test_a_deleted_pair_stays_dropped_when_the_cut_changes(pets):
    capfilt.export(pets, format=["folder", "webdataset"], keep_names=True)
    (pets / "folder/linked_2.jpg").unlink()
    capfilt.select(pets, threshold=0.05)
    assert zoo.written(pets)["linked"] == ["a bird"]


def test_a_text_for_a_picture_that_a_rule_drops_is_listed_with_that_rule(serve, pets):
    (tiny,) = (client := serve(pets)).samples(search="tiny")
    own = client.correct(tiny, "write", text="mine")["texts"][-1]
    assert (own["text"], own["reason"]) == ("mine", "image under --min-side")
    assert kept(client.correct(tiny, "keep")) == {"mine"}


@pytest.mark.parametrize(
    "options", [{"trigger": "sks"}, {"trigger": "sks", "template": "{caption}, {trigger}, {text}"}]
)
def test_it_shows_what_the_export_writes(serve, pets, options):
    capfilt.export(pets, **options)
    client = serve(pets)
    client.correct(client.samples()[0], "edit", text="mine", replaces=zoo.web_text(0))
    capfilt.export(pets)
    written = [one["txt"].decode() for one in helpers.tar_samples(pets / "webdataset")]
    assert [text for sample in client.samples() for text in sample["written"]] == written
    assert all("sks" in text for text in written)
