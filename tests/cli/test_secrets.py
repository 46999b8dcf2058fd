"""A whole run from URLs with secrets. Only RUN/work may hold them."""

import base64
import json

import pytest

from tests import helpers
from tests.helpers import jpeg, write
from tests.servers import serve

TOKEN, PASSWORD = "s3cr3t-token", "s3cr3t%2Fp%40ss"
AUTHORIZATION = f"Basic {base64.b64encode(b'me:s3cr3t/p@ss').decode()}"
CAPTION = "seen at https://you:pw@example.org/a?id=1"


@pytest.fixture
def http(data):
    def admit(request):
        has_token = request.path.endswith(f"?token={TOKEN}")
        if not has_token or request.headers["Authorization"] != AUTHORIZATION:
            return 401, {}
        return (500, {}) if "02.tar" in request.path and request.command == "GET" else None

    write(data / "photos/a.jpg", jpeg(30))
    write(data / "lists/a.csv", f"image,caption\na.jpg,{CAPTION}")
    helpers.write_tar(data / "human.tar", helpers.sample_members([40]))
    (data / "01.tar").write_bytes((data / "01.tar").read_bytes()[:5000])
    with serve(data) as server:
        server.intercept = admit
        yield server


def test_no_secret_is_shown_or_shared(http, run, models, cli, monkeypatch):
    def url(path):
        return f"{http.url.replace('//', f'//me:{PASSWORD}@')}/{path}?token={TOKEN}"

    monkeypatch.setenv("CAPFILT_DEBUG", "1")
    monkeypatch.setattr("capfilt.io.remote.RETRY_DELAYS", ())
    inputs = [url("lists/a.csv"), url("{00..02}.tar"), "--image-root", url("photos")]
    formats = ["webdataset", "parquet", "folder"]
    options = helpers.flags(models | {"human": url("human.tar"), "format": formats, "threshold": 0})
    outcomes = [
        cli("run", *inputs, "-o", run, *options, "--show", 1),
        *(cli(command, run) for command in ("status", "select", "export", "report")),
        cli("status", run, "--json"),
        cli("inspect", *inputs),
        cli("inspect", *inputs, "--json"),
        cli("run", url("missing.tar"), "-o", run),
        cli("run", url("00.tar"), "-o", run),
        cli("status", url("run")),
    ]
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["samples_read"], set(summary["shards_failed"])) == (7, {"01.tar", "02.tar"})
    assert f"{http.url}/02.tar" in summary["shards_failed"]["02.tar"]
    for outcome in outcomes:
        assert "s3cr3t" not in outcome.out + outcome.err
    shared = [p for p in run.rglob("*") if p.is_file() and not p.is_relative_to(run / "work")]
    assert run / "report.html" in shared
    assert [path for path in shared if b"s3cr3t" in path.read_bytes()] == []
    assert "s3cr3t" not in str(decisions := helpers.decisions(run))
    assert CAPTION in [row["text"] for row in decisions]
    assert CAPTION in outcomes[0].out
