import json

import pytest

import capfilt
from capfilt.cli.main import execute
from capfilt.errors import UsageError
from capfilt.settings.reading import ReadSettings
from capfilt.settings.run import Settings
from capfilt.settings.training import BootstrapSettings
from tests.helpers import decisions, jpeg, write, write_tar


@pytest.fixture
def shard(tmp_path):
    return write_tar(tmp_path / "0.tar", [("a.jpg", jpeg(0)), ("a.json", {"a": "red", "b": "dog"})])


@pytest.mark.parametrize("value", ["x", ["x"], ("x", "x")])
def test_one_text_field_is_stored_as_a_plain_string(value):
    settings = ReadSettings(text_field=value)
    assert settings.identity()["text_field"] == settings.recorded()["text_field"] == "x"


@pytest.mark.parametrize("name", ["text_field", "human_text_field"])
@pytest.mark.parametrize("word", ["auto", "none"])
def test_auto_and_none_stand_alone(name, word):
    with pytest.raises(UsageError, match=f"text-field {word} can't be given beside"):
        Settings.build({name: ["x", word]})


def test_the_cycle_takes_several_text_fields():
    names = ("text_field", "human_text_field", "test_text_field")
    settings = BootstrapSettings(web="w", human="h", test="t", **dict.fromkeys(names, ("a", "b")))
    assert {getattr(settings, name) for name in names} == {("a", "b")}


def test_a_repeated_text_field_gives_all(shard, capsys):
    assert execute(["inspect", str(shard), "--json", "--text-field=a", "--text-field=b"]) == 0
    assert json.loads(capsys.readouterr().out)["samples"][0]["texts"] == ["red", "dog"]


def test_several_text_fields_last_through_a_run(shard, tmp_path, itm):
    human = write(tmp_path / "human.tar", shard.read_bytes())
    recipe = write(tmp_path / "r.toml", 'text-field = ["a", "b"]\nhuman-text-field = ["b", "a"]')
    run = tmp_path / "run"
    capfilt.run(shard, run, config=recipe, human=human, filter=itm, num_captions=0, threshold=0)
    assert [row["text"] for row in decisions(run)] == ["red", "dog", "dog", "red"]
    assert capfilt.export(run).pairs_written == 4
