import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import capfilt
from tests import helpers


@pytest.fixture
def large(tmp_path):
    return helpers.write_shards(tmp_path / "large", shards=4, each=20)


@pytest.mark.parametrize("limit", [1, 20, 27])
def test_a_trial_does_the_first_samples_and_estimates_the_rest(large, run, models, limit):
    summary = capfilt.run(large, run, limit=limit, threshold=0, **models)
    assert (summary.samples_read, summary.complete) == (limit, True)
    assert len(helpers.tar_samples(run / "webdataset")) == summary.pairs_kept
    assert (summary.estimate.samples, summary.estimate.pairs_kept) == (80, 160)
    assert summary.estimate.seconds > 0
    assert capfilt.select(run, policy="web").estimate.pairs_kept == 80


def test_the_whole_job_takes_up_the_trials_work(large, run, tmp_path, models, vit_images):
    capfilt.run(large, run, limit=27, batch_size=1, **models)
    assert capfilt.run(large, run, batch_size=1).estimate is None
    assert sum(vit_images) == 80
    capfilt.run(large, tmp_path / "direct", batch_size=1, **models)
    assert helpers.results(run) == helpers.results(tmp_path / "direct")


def test_a_trial_of_a_folder(tmp_path, run, models):
    for seed in range(9):
        helpers.write(tmp_path / f"photos/{seed}.jpg", helpers.jpeg(seed))
    summary = capfilt.run(tmp_path / "photos", run, limit=5, shard_size=4, **models)
    assert (summary.samples_read, summary.estimate.samples) == (5, 9)
    assert capfilt.run(tmp_path / "photos", run, limit=50).estimate.samples == 9


def test_a_trial_never_replaces_a_whole_jobs_results(data, run, models, cli):
    capfilt.run(data, run, **models)
    before, outcome = helpers.results(run), cli("run", data, "-o", run, "--limit", 2)
    assert (outcome.status, helpers.results(run)) == (2, before)
    assert "give -o a new folder" in outcome.err


def test_the_command_says_what_it_was(data, run, models, cli):
    assert cli("run", data, "-o", run, "--limit", 0).status == 2
    outcome = cli("run", data, "-o", run, "--limit", 2, *helpers.flags(models))
    assert outcome.status == 0
    assert "of about 15 samples" in outcome.out
    assert "This is a trial" in (run / "report.html").read_text()


def test_trials_of_a_parquet_file_leave_the_whole_job_whole(tmp_path, run, models):
    rows = [{"image": helpers.jpeg(seed), "text": helpers.text(seed)} for seed in range(30)]
    pq.write_table(pa.Table.from_pylist(rows), data := tmp_path / "a.parquet")
    for limit in (4, 15):
        summary = capfilt.run(data, run, limit=limit, shard_size=10, **models)
        assert (summary.samples_read, summary.estimate.samples) == (limit, 30)
    assert capfilt.run(data, run).samples_read == 30


def test_a_trial_spares_an_output_whose_scores_are_outdated(data, run, models):
    capfilt.run(data, run, threshold=0, **models)
    capfilt.plan(data, run, max_text_length=99)
    with pytest.raises(capfilt.UsageError, match="a new folder"):
        capfilt.run(data, run, limit=2)


def test_tars_count_though_the_trial_never_reached_one(large, tmp_path, run, models):
    helpers.write(tmp_path / "photos/a.jpg", helpers.jpeg(0))
    assert capfilt.run([tmp_path / "photos", large], run, limit=1, **models).estimate.samples == 81


def test_later_commands_know_of_the_trial(data, large, run, models, cli):
    capfilt.run(large, run, limit=2, human=data, threshold=0, **models)
    assert "This is a trial" in cli("status", run).out
    assert capfilt.export(run).samples_read == 2
    assert "**A trial:**" in (run / "webdataset/README.md").read_text()
    helpers.write_tar(large / "00.tar", helpers.sample_members([7, 8]))
    assert list(capfilt.export(run, format="parquet").shards_failed) == ["00.tar"]
