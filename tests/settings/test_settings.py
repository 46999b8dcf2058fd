import pytest

from capfilt.api.cycle import STEPS
from capfilt.errors import UsageError
from capfilt.settings import measuring, run, training
from capfilt.settings.group import SettingsGroup, flag
from capfilt.settings.recipes import read_recipe
from capfilt.settings.run import Settings
from tests.helpers import ROOT, write

COMMANDS = [
    kind
    for module in (measuring, run, training)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, SettingsGroup)
]


def test_no_name_is_declared_in_two_groups_of_a_run():
    assert len(set(Settings.names())) == len(Settings.names())


def test_a_named_captioner_replaces_a_recorded_caption_field():
    recorded = Settings.build({"caption_field": "recaption"}).flat()
    assert Settings.build(recorded).captioning.caption_field == "recaption"
    assert Settings.build(recorded, {"captioner": "a/b"}).captioning.caption_field == ""


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"treshold": 0.4}, "unknown setting 'treshold'; did you mean 'threshold'"),
        ({"threshold": 50}, "--threshold must be at most 1"),
        ({"threshold": float("nan")}, "--threshold must be a number"),
        ({"threshold": "0,5"}, "--threshold must be a number"),
        ({"seed": True}, "--seed must be a whole number"),
        ({"top_p": 0}, "--top-p must be above 0"),
        ({"format": ["tar"]}, "--format must be one of webdataset, parquet"),
        ({"format": []}, "at least one"),
        ({"encoding": "base64"}, "unknown --encoding"),
        *(({"part": part}, "--part must be I/N") for part in ("3/2", "1", "0/0", "-1/2", "a/b")),
        ({"min_length": 40, "max_length": 30}, "over --max-length"),
        ({"api_base": "localhost:8000"}, "must be an address"),
        ({"api_base": "http://me:secret@localhost/v1"}, "^--api-base is recorded(?!.*secret)"),
        ({"decoding": "greedy", "num_captions": 2}, "one result"),
        ({"policy": "synthetic", "num_captions": 0}, "keep nothing"),
        ({"format": "folder", "text_only": True}, "--text-only"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(UsageError, match=message):
        Settings.build(values)


def test_a_recipe_as_notepad_saves_it(tmp_path):
    recipe = write(
        tmp_path / "r.toml", '\ufefftop-k = 5\r\nnum_captions = 2\r\nformat = "parquet"\r\n'
    )
    settings = Settings.build(read_recipe(recipe), {"top_k": 7})
    assert (settings.captioning.top_k, settings.captioning.num_captions) == (7, 2)
    assert settings.exporting.format == ("parquet",)


@pytest.mark.parametrize("data", [b"threshold = ", "seed = 1".encode("utf-16")])
def test_a_broken_recipe_is_named(tmp_path, data):
    with pytest.raises(UsageError, match=r"r\.toml as UTF-8 TOML"):
        read_recipe(write(tmp_path / "r.toml", data))


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/**/*.toml")), ids=lambda p: p.name)
def test_the_shipped_recipes_are_valid(path):
    recipe = read_recipe(path)
    if "pretrain" in recipe:
        assert recipe.keys() - STEPS <= set(training.BootstrapSettings.names())
        for step in recipe.keys() & STEPS:
            assert recipe[step].keys() <= STEPS[step].build(recipe[step]).flat().keys()
        return
    kinds = {
        "pretrain": training.PretrainSettings,
        "captioner": training.CaptionerTuningSettings,
        "filter": training.FilterTuningSettings,
    }
    kind = next((kind for word, kind in kinds.items() if word in path.name), Settings)
    assert recipe.keys() <= kind.build(recipe).flat().keys()


def test_every_setting_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    manual = manual.replace("--no-", "--")
    names = {name for kind in COMMANDS for name in kind.names()}
    assert [name for name in names if flag(name) not in manual] == []
