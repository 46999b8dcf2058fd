import re
import signal
import socket
import subprocess
import sys

import pytest

import capfilt
from tests import helpers
from tests.reviewing.conftest import Client


def test_the_page_and_its_files_are_served_with_a_strict_policy(client):
    page = client.ask("")
    assert page.headers.get_content_type() == "text/html"
    assert "default-src 'none'; script-src 'self'" in page.headers["Content-Security-Policy"]
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert client.ask("page/main.js").headers.get_content_type() == "text/javascript"
    assert client.ask("page/..%2Froutes.py").status == 404
    assert client.address.hostname == "127.0.0.1"


@pytest.mark.parametrize("path", ["/", "/samples", "/wrong/samples", "/%C3%A9/", "//samples"])
def test_nothing_is_served_without_the_secret(client, path):
    answer = client.ask(path)
    assert answer.status == 403
    assert client.address.path.strip("/") not in f"{answer.headers}{answer.body}"


def test_each_review_has_its_own_secret(serve, run):
    assert serve(run).address.path != serve(run).address.path


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": None},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
    ],
)
def test_another_sites_requests_change_nothing(client, run, headers):
    drop = client.samples()[0] | {"action": "drop"}
    assert client.ask("correct", drop, **headers).status == 403
    assert client.ask("samples", **headers).status == (403 if headers["Origin"] else 200)
    assert not (run / "corrections.jsonl").exists()


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1:9000", "[::1]:9000"])
def test_a_forward_may_give_it_another_port(client, host):
    drop = client.samples()[0] | {"action": "drop"}
    assert client.ask("correct", drop, Host=host, Origin=f"http://{host}").status == 200


def heed_ctrl_c():
    """A shell's background job ignores it, and so would the job's children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_the_command_serves_until_ctrl_c_and_needs_no_torch(run):
    command = helpers.command("review", run, "--port=0")
    command.insert(1, "-Ximporttime")
    with (
        open(log := run.parent / "log", "w") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, preexec_fn=heed_ctrl_c
        ) as child,
    ):
        try:
            client = Client(child.stdout.readline().split()[-1])
            assert client.picture(client.samples()[0]).status == 200
        finally:
            child.send_signal(signal.SIGINT)
        assert "capfilt export '" in child.stdout.read()
    assert child.returncode == 0
    lines = log.read_text().splitlines()
    assert [line for line in lines if not line.startswith("import time:")] == []
    assert not any(re.search(r"\btorch$", line) for line in lines)


def test_a_taken_port_is_named(cli, run):
    with socket.create_server(("127.0.0.1", 0)) as other:
        outcome = cli("review", run, "--port", port := other.getsockname()[1])
    assert outcome.status == 2
    assert f"port {port} is taken" in outcome.err


def test_closing_frees_the_port(run):
    with capfilt.review(run, port=0) as first:
        Client(first.url).get("state")
    capfilt.review(run, port=first.port).close()


def test_a_missing_library_is_named(cli, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "flask", None)
    monkeypatch.delitem(sys.modules, "capfilt.reviewing.routes", raising=False)
    outcome = cli("review", run)
    assert outcome.status == 2
    assert "review needs flask; in capfilt's checkout: pip install '.[review]'" in outcome.err


def test_a_run_with_nothing_to_show_is_refused(cli, data, tmp_path, models):
    assert "is not a run directory" in cli("review", data).err
    capfilt.plan(data, tmp_path / "planned", **models)
    assert "has no decisions yet" in cli("review", tmp_path / "planned").err
