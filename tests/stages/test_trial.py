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
