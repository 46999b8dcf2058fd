"""Changes of many samples: from Python, the command line, and the page's requests."""

import shlex

import pytest

import capfilt
from capfilt.reviewing.changes import Request
from capfilt.settings.group import flag
from tests import helpers
from tests.reviewing import zoo

CAPTION = zoo.CANDIDATES[-1]
CATS = [f"{number:02d}" for number in range(0, 30, 3) if number != 3]


def differences(before, after):
    return {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}


def test_a_preview_saves_nothing_and_one_undo_takes_all_back(pets):
    before, change = zoo.written(pets), {"find": "cat", "replace": "lion"}
    preview = capfilt.correct(pets, preview=True, **change)
    assert (preview.selected, preview.pictures, preview.change) == (34, 9, None)
    assert not (pets / "corrections.jsonl").exists()
    done = capfilt.correct(pets, **change)
    wanted = {key: [f"my lion, photo {int(key)}", CAPTION] for key in CATS}
    assert differences(before, zoo.written(pets)) == wanted
    assert {example.key: example.after for example in preview.examples} == wanted
    assert capfilt.correct(pets, **change).pictures == 0
    capfilt.undo(pets, done.change)
    assert zoo.written(pets) == before


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"search": "cat", "drop": True}, dict.fromkeys(CATS)),
        ({"search": "zebra", "drop": True}, {}),
        ({"search": "zebra", "rejected": True, "drop": True}, {"03": None}),
        ({"search": "catf 29", "within_words": True, "drop": True}, {"29": None}),
        ({"key": [], "drop": True}, {}),
        ({"key": "01", "drop": True}, {"01": None}),
        ({"fate": "dropped", "keep": True}, {"tiny": ["a small one"]}),
        ({"key": ["04", "twin"], "write": "mine"}, {"04": ["mine"], "twin": ["mine"]}),
        ({"key": "03", "remove": CAPTION}, {"03": None}),
        ({"key": "04", "remove_tag": "photo 4"}, {"04": ["my dog", CAPTION]}),
        (
            {"key": "04", "source": "synthetic", "add_tag": "sks", "front": True},
            {"04": ["my dog, photo 4", f"sks, {CAPTION}"]},
        ),
    ],
)
def test_a_change_reaches_just_what_is_found(pets, options, wanted):
    before = zoo.written(pets)
    capfilt.correct(pets, **options)
    assert differences(before, zoo.written(pets)) == wanted


def test_changes_build_on_each_other_and_a_reset_ends_them(pets):
    before = zoo.written(pets)
    first = capfilt.correct(pets, add_tag="one")
    second = capfilt.correct(pets, key="04", add_tag="two")
    capfilt.undo(pets, first.change)
    built_on = {"04": [f"{text}, one, two" for text in before["04"]]}
    assert differences(before, zoo.written(pets)) == built_on
    reset = capfilt.correct(pets, reset=True)
    assert (reset.pictures, zoo.written(pets)) == (1, before)
    for done in reset, second:
        capfilt.undo(pets, done.change)
    assert zoo.written(pets) == before


def test_a_text_that_a_template_joins_gets_a_tag_once(pets):
    capfilt.export(pets, template="{trigger}, {text}, {caption}", trigger="sks")
    for tag in "one", "two":
        (example,) = capfilt.correct(pets, key="04", add_tag=tag).examples
    assert (
        example.after == zoo.written(pets)["04"] == [f"sks, my dog, photo 4, one, two, {CAPTION}"]
    )
    assert capfilt.correct(pets, key="04", add="mat").pictures == 0


def test_an_edited_sidecar_is_taken_in_first(pets):
    capfilt.export(pets, format=["folder", "webdataset"], keep_names=True)
    (pets / "folder/04.txt").write_text("my own dog")
    capfilt.correct(pets, find="dog", replace="wolf")
    assert zoo.written(pets)["04"] == ["my own wolf", CAPTION]


def test_the_command_shows_the_change_and_how_to_undo_it(pets, cli):
    before, flags = zoo.written(pets), ["--search=dog", "--find=my dog", "--replace=\x1b[2J"]
    preview = cli("correct", pets, *flags, "--preview").out
    assert "  - my dog, photo 1\n  + \\x1b[2J, photo 1\n" in preview
    assert "Would correct 11 of the 11 pictures found." in preview
    assert zoo.written(pets) == before
    command = cli("correct", pets, *flags).out.splitlines()[-1].split("`")[1]
    assert len(differences(before, zoo.written(pets))) == 11
    assert cli(*shlex.split(command)[1:]).status == 0
    assert zoo.written(pets) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give one of --drop"),
        ("--drop --keep", "give one of --drop"),
        ("--find cat", "go together"),
        ("--remove ' '", "only spaces"),
        ("--drop --front", "--front is for"),
        ("--drop --score ltm --most 1", "no score 'ltm'; it has: itm"),
        ("--drop --reason low", "no reason 'low'"),
        ("--drop --fate lost", "must be one of kept"),
        ("--add \udcff", "surrogates"),
        ("--drop --search \udcff", "surrogates"),
    ],
)
def test_a_mistake_changes_nothing(pets, cli, flags, message):
    outcome = cli("correct", pets, *shlex.split(flags))
    assert outcome.status == 2
    assert message in outcome.err
    assert not (pets / "corrections.jsonl").exists()


def test_every_flag_is_in_the_manual():
    manual = (helpers.ROOT / "docs/corrections.md").read_text()
    assert [name for name in Request.names() if flag(name) not in manual] == []


def test_the_page_applies_only_what_it_has_previewed(serve, pets):
    client = serve(pets)
    first, second, *_ = client.samples(search="cat")
    ticked = [[first["shard"], first["position"], first["checksum"]]]
    asked = {"query": {"search": "cat"}, "all": True, "ticked": ticked, "change": {"drop": True}}
    preview = client.post("preview", **asked)
    assert [example["key"] for example in preview["examples"]] == CATS[1:]
    client.correct(second, "write", text="a lion")
    assert client.ask("change", asked | {"version": preview["version"]}).status == 409
    client.post("change", **asked, version=client.post("preview", **asked)["version"])
    assert client.keys(fate="dropped") == [*CATS[2:], "tiny"]
    assert client.ask("preview", asked | {"ticked": [[0, 0, "0" * 32]]}).status == 409
    assert client.ask("preview", asked | {"ticked": [[0]]}).status == 400
