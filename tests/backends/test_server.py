import json
import threading
import time

import pytest

import capfilt
from capfilt import Captioner, UsageError
from capfilt.backends import server as backend
from capfilt.backends.answers import CUT_SHORT, EMPTY, REFUSED
from capfilt.backends.chat_api import client, endpoint
from tests import helpers
from tests.children import started_command
from tests.helpers import captions, jpeg, text
from tests.servers import chat_server, completion, echo

KEY = "sk-very-secret-key"
EXPECTED = [f"Of {text(seed)}." for seed in range(15)]
AT_ONCE = ("Retry-After", "0.001")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with chat_server() as running:
        yield running


@pytest.fixture
def options(server, itm):
    named = {"captioner": "openai:llava:7b", "api_base": server.url, "prompt": "{text}"}
    return named | {"filter": itm, "threshold": 0, "device": "cpu"}


def first(*replies):
    waiting = list(replies)
    return lambda request: waiting.pop(0) if waiting else echo(request)


def test_captions_and_token_counts(server, options, data, run, cli):
    outcome = cli("run", data, "-o", run, *helpers.flags(options))
    assert (outcome.status, captions(run)) == (0, EXPECTED)
    request = server.requests[0]
    assert (request["model"], request["key"], request["temperature"]) == (
        "llava:7b",
        f"Bearer {KEY}",
        0,
    )
    assert request["image"].startswith("data:image/jpeg;base64,")
    tokens = json.loads((run / "summary.json").read_text())["tokens"]
    assert tokens == {"prompt_tokens": 15 * 70, "completion_tokens": 15 * 5}
    assert "1,050" in outcome.out
    assert "1,050" in (run / "report.html").read_text()
    assert list(run.glob("work/answers/*/*")) == []


def test_a_trial_estimates_the_tokens_and_is_not_paid_for_twice(server, options, data, run):
    whole = capfilt.run(data, run, limit=3, **options).estimate
    assert (len(server.requests), whole.tokens["prompt_tokens"]) == (3, 70 * whole.samples)
    assert (capfilt.run(data, run).tokens["prompt_tokens"], len(server.requests)) == (15 * 70, 15)


def test_a_new_address_or_filter_costs_no_request(server, options, data, run, adapter):
    capfilt.run(data, run, **options)
    with chat_server() as other:
        summary = capfilt.run(data, run, api_base=other.url, api_concurrency=2, filter=adapter)
    assert (other.requests, captions(run), summary.tokens["completion_tokens"]) == (
        [],
        EXPECTED,
        75,
    )


def test_requests_overlap_across_batches_up_to_the_limit(server, options, tmp_path, run):
    together, active, most = threading.Barrier(6), [], []

    def reply(request):
        active.append(1)
        most.append(len(active))
        together.wait(30)
        active.pop()
        return echo(request)

    server.reply = reply
    data = helpers.write_shards(tmp_path / "data", shards=1, each=18)
    assert capfilt.run(data, run, api_concurrency=6, batch_size=2, **options).complete
    assert (max(most), len(server.requests)) == (6, 18)


def test_each_sampled_caption_has_its_own_seed(server):
    Captioner.load("openai:m", api_base=server.url, num_captions=3, top_k=5).caption(jpeg(0))
    assert len({request["seed"] for request in server.requests}) == 3
    assert {(r["temperature"], r["top_k"]) for r in server.requests} == {(0.7, 5)}


def test_an_evaluation_may_hold_an_image_twice(server, tmp_path):
    members = [
        (f"{key}.{name}", own) for key in "ab" for name, own in (("jpg", jpeg(0)), ("txt", key))
    ]
    data = helpers.write_tar(tmp_path / "a.tar", members)
    assert capfilt.eval_caption(data, captioner="openai:model", api_base=server.url).images == 1


def test_retry_after_is_honoured(server):
    server.reply = first((429, {"error": {"message": "slow down"}}, ("Retry-After", "2")))
    assert Captioner.load("openai:m", api_base=server.url, prompt="a").caption(jpeg(0)) == [
        ["Of a."]
    ]
    assert server.requests[1]["time"] - server.requests[0]["time"] >= 2


@pytest.mark.parametrize(
    "fault",
    [(500, b"oops", AT_ONCE), (200, b"<html>"), (200, {"choices": []}), (200, [1]), completion(7)],
    ids=["500", "html", "no choice", "list", "number"],
)
def test_a_fault_is_retried_and_a_lasting_one_fails_only_its_shard(
    server, options, data, run, fault
):
    passing = first(fault)
    server.reply = lambda request: fault if request["prompt"] == text(7) else passing(request)
    summary = capfilt.run(data, run, api_concurrency=1, **options)
    assert (list(summary.shards_failed), captions(run)) == (
        ["01.tar"],
        EXPECTED[:5] + EXPECTED[10:],
    )
    server.reply, server.requests[:] = echo, []
    assert capfilt.run(data, run).complete
    assert sorted(r["prompt"] for r in server.requests) == sorted(map(text, (7, 8, 9)))


def test_a_request_that_times_out_is_made_again(server, monkeypatch):
    ended = threading.Event()
    server.reply = lambda request: (len(server.requests) == 2 or ended.wait(30)) and echo(request)
    captioner = Captioner.load("openai:m", api_base=server.url, api_timeout=1, prompt="a")
    assert captioner.caption(jpeg(0)) == [["Of a."]]
    monkeypatch.setattr(client, "RETRIES", 0)
    with pytest.raises(capfilt.CapfiltError, match="timed out"):
        Captioner.load("openai:m", api_base=server.url, api_timeout=0.1).caption(jpeg(0))
    ended.set()


def test_what_is_no_caption_gets_a_row_with_a_reason(server, options, data, run):
    replies = {
        text(0): completion(None),
        text(1): completion(None, refusal="No."),
        text(2): completion("", "content_filter"),
        text(3): completion("I'm sorry, I can't help with that."),
        text(4): completion("A dog that", "length"),
        text(5): (400, {"error": {"message": "bad image"}}),
        text(7): completion("A dog. It is", "length"),
    }
    server.reply = lambda request: replies.get(request["prompt"]) or echo(request)
    assert capfilt.run(data, run, **options).texts_kept["synthetic"] == 8
    rejected = f"{backend.REJECTED} (status 400)"
    assert captions(run, "reason")[:6] == [EMPTY, REFUSED, REFUSED, REFUSED, CUT_SHORT, rejected]
    assert captions(run)[7] == "A dog."


@pytest.mark.parametrize(("status", "exit_status"), [(401, 2), (404, 2), (400, 2), (500, 1)])
def test_the_key_is_never_stored_or_printed(
    server, options, data, run, cli, monkeypatch, status, exit_status
):
    monkeypatch.setenv("CAPFILT_DEBUG", "1")
    server.reply = lambda request: (status, {"error": {"message": f"no {request['key']}"}}, AT_ONCE)
    outcome = cli("run", data, "-o", run, *helpers.flags(options))
    assert (outcome.status, "no Bearer [key]" in outcome.err) == (exit_status, True)
    stored = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert KEY not in outcome.out + outcome.err + stored.decode("latin-1")
    assert list(run.glob("work/captions/*/*")) == []


def test_a_kill_loses_only_the_requests_in_flight(server, options, tmp_path, run):
    data, ended = helpers.write_shards(tmp_path / "data", shards=1, each=15), threading.Event()
    server.reply = lambda r: (server.requests.index(r) < 9 or ended.wait(120)) and echo(r)
    arguments = helpers.flags(options | {"api_concurrency": 2})
    with started_command(["run", data, "-o", run, *arguments], tmp_path / "log") as process:
        while len(server.requests) < 9 + 2 and process.is_alive():
            time.sleep(0.05)
        process.kill()
    ended.set()
    server.reply, before = echo, len(server.requests)
    assert capfilt.run(data, run, device="cpu").complete
    assert (captions(run), len(server.requests) - before) == (EXPECTED, 15 - 9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"api_base": ""}, "needs --api-base"),
        ({"captioner": "openai:"}, "name the server's model"),
        ({"decoding": "beam"}, "no beam search"),
        ({"api_field": "seed"}, "takes NAME=JSON"),
        ({"api_field": "stream=true"}, "can't change the field stream"),
        ({"api_field": "stop=[1"}, "is not JSON"),
        ({"judge_api_field": "api_key=sk-1"}, "^--judge-api-field is recorded(?!.*sk-1)"),
    ],
)
def test_mistakes_are_refused_by_plan(options, data, run, changes, message):
    with pytest.raises(UsageError, match=message):
        capfilt.plan(data, run, **options | changes)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(endpoint, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="extra `openai`"):
        Captioner.load("openai:m")
