import json

import pytest

import capfilt
from capfilt.train.loop import Trainer
from tests import helpers, tiny


def write_recipe(path, data, **changes):
    tables = {
        "pretrain": tiny.PRETRAINING,
        "captioner": {"steps": 2},
        "filter": {"steps": 2, "queue_size": 1000},
        "clean": {"threshold": 0},
    }
    lines = [f"{name} = {json.dumps(str(data))}" for name in ("web", "human", "test")]
    for name, table in (tables | changes).items():
        lines += [
            f"[{name}]",
            *(f"{k.replace('_', '-')} = {json.dumps(v)}" for k, v in table.items()),
        ]
    return helpers.write(path, "\n".join(lines))


def test_the_cycle_cleans_with_its_own_models_and_trains_on_the_result(
    squares, data, tmp_path, cli, trainers
):
    recipe, run = write_recipe(tmp_path / "recipe.toml", squares), tmp_path / "cycle"
    outcome = cli("bootstrap", "--config", recipe, "-o", run, "--web", data)
    assert outcome.status == 0, outcome.err
    result = json.loads((run / "bootstrap.json").read_text())
    assert result["texts_kept"] == {"synthetic": 15, "web": 15}
    assert [trainer.task.loader.pairs for trainer in trainers] == [24 + 15, 24, 24, 24 + 30]
    models = json.loads((run / "clean/summary.json").read_text())["models"]
    assert [models[role]["name"] for role in models] == [str(run / role) for role in models]
    for name in ("before", "after"):
        assert (
            capfilt.eval_retrieval(squares, filter=run / name).recall.items() < result[name].items()
        )
        assert f"{result[name]['CIDEr']:.1f}" in next(
            x for x in outcome.out.splitlines() if name in x
        )


def test_weighted_web_inputs_keep_their_share_once_cleaned(squares, data, tmp_path, trainers):
    weighted = tiny.PRETRAINING | {"input_weight": [1, 2, 4]}
    recipe = write_recipe(tmp_path / "recipe.toml", squares, pretrain=weighted)
    capfilt.bootstrap(tmp_path / "cycle", config=recipe, web=[data / "00.tar", data / "01.tar"])
    assert trainers[-1].job.settings.input_weight == (3, 4)


def test_the_second_pretraining_leaves_out_the_test_split(squares, tmp_path, trainers):
    for seed, split in enumerate(("train", "test")):
        members = [("a.jpg", helpers.jpeg(seed)), ("a.txt", "a square")]
        helpers.write_tar(tmp_path / f"web/{split}-0.tar", members)
    recipe = write_recipe(tmp_path / "recipe.toml", squares)
    capfilt.bootstrap(tmp_path / "cycle", config=recipe, web=tmp_path / "web")
    assert trainers[-1].task.loader.pairs == 24 + 2


def test_a_stopped_cycle_resumes(squares, tmp_path, monkeypatch, vit_images):
    recipe, step, steps = write_recipe(tmp_path / "recipe.toml", squares), Trainer.step, []
    unbroken = capfilt.bootstrap(tmp_path / "unbroken", config=recipe)

    def counted(trainer, *arguments):
        steps.append(trainer.job.output.name)
        if len(steps) == 9:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        capfilt.bootstrap(tmp_path / "cycle", config=recipe)
    assert capfilt.bootstrap(tmp_path / "cycle", config=recipe) == unbroken
    assert steps == ["before"] * 6 + ["captioner"] * 2 + ["filter"] * 3 + ["after"] * 6
    vit_images.clear()
    assert (capfilt.bootstrap(tmp_path / "cycle", config=recipe), vit_images) == (unbroken, [])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"eval-caption": {"num_beam": 2}}, {}, r"in \[eval-caption\]: unknown setting 'num_beam'"),
        ({"clean": {"format": "parquet"}}, {}, "keep that format"),
        ({"cleaning": {}}, {}, "unknown setting 'cleaning'"),
        ({"pretrain": {"architecture": "albef"}}, {}, "ALBEF has no decoder"),
        ({}, {"test": []}, "needs --test data"),
        ({}, {"test_text_field": "json.absent"}, "no sample has --test-text-field"),
    ],
)
def test_a_mistake_in_any_step_shows_before_the_first(squares, tmp_path, changes, options, message):
    recipe = write_recipe(tmp_path / "recipe.toml", squares, **changes)
    with pytest.raises(capfilt.UsageError, match=message):
        capfilt.bootstrap(tmp_path / "cycle", config=recipe, **options)
    assert not (tmp_path / "cycle").exists()
