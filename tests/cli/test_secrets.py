"""Whole commands on URLs with secrets. Only a run's state may hold them, to read inputs again."""

import base64
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import capfilt
from tests import helpers
from tests.helpers import jpeg, write
from tests.own_models import INSTANT
from tests.servers import chat_server, serve

SECRET = "s3cr3t"
TOKEN, PASSWORD, STEP = f"{SECRET}-token", f"{SECRET}%2Fp%40ss", f"{SECRET}-in-the-path"
AUTHORIZATION = f"Basic {base64.b64encode(f'me:{SECRET}/p@ss'.encode()).decode()}"
CAPTION = "seen at https://you:pw@example.org/my/a?id=1"
FORMATS = ["webdataset", "parquet", "folder"]
STATE = ("work/run.json", "work/plan.json", "work/listings/", "work/spare/")


@pytest.fixture(autouse=True)
def tracebacks_and_no_retries(monkeypatch):
    monkeypatch.setenv("CAPFILT_DEBUG", "1")
    monkeypatch.setattr("capfilt.io.remote.RETRY_DELAYS", ())


@pytest.fixture
def http(data, tmp_path):
    """Serves `data` as /s/STEP, to those who have the token and the password."""

    def admit(request):
        if request.path.startswith("/signed/"):
            return 500, {}
        has_token = request.path.endswith(f"?token={TOKEN}")
        if not has_token or request.headers["Authorization"] != AUTHORIZATION:
            return 401, {}
        if "02.tar" in request.path and request.command == "GET":
            return 302, {"Location": f"/signed/{SECRET}/02.tar?Signature={SECRET}"}
        return None

    write(data / "photos/a.jpg", jpeg(30))
    write(data / "lists/a.csv", f"image,caption\na.jpg,{CAPTION}\ngone.jpg,not there")
    for seed, name in enumerate(["human.tar", "more/00.tar", "test.tar"]):
        helpers.write_tar(data / name, helpers.sample_members([40 + seed]))
    pq.write_table(pa.table({"jpg": [jpeg(50)], "caption": ["red"]}), data / "a.parquet")
    with zipfile.ZipFile(data / "a.zip", "w") as archive:
        archive.writestr("c.jpg", jpeg(51))
    (data / "01.tar").write_bytes((data / "01.tar").read_bytes()[:5000])
    (tmp_path / "served/s").mkdir(parents=True)
    (tmp_path / "served/s" / STEP).symlink_to(data)
    with serve(tmp_path / "served") as server:
        server.intercept = admit
        yield server


@pytest.fixture
def url(http):
    host = http.url.replace("//", f"//me:{PASSWORD}@")
    return lambda path: f"{host}/s/{STEP}/{path}".rstrip("/") + f"?token={TOKEN}"


def holds_the_secret(path):
    is_table = path.suffix == ".parquet"  # Its pages are compressed.
    table = pq.read_table(path) if is_table else None
    contents = f"{table.to_pylist()} {table.schema.metadata}".encode() if is_table else b""
    return SECRET.encode() in contents + path.read_bytes()


def leaks(folder, outcomes=()):
    """The printed lines and the files, other than a run's state, that hold a secret."""
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    lines = [line for outcome in outcomes for line in (outcome.out + outcome.err).splitlines()]
    return [line for line in lines if SECRET in line] + [
        name
        for name, path in files.items()
        if SECRET in name or (holds_the_secret(path) and not any(part in name for part in STATE))
    ]


def test_cleaning(http, url, run, cli):
    paths = ["lists/a.csv", "{00..02}.tar", "more/00.tar", "a.parquet", "a.zip"]
    inputs = [*map(url, paths), "--image-root", url("photos")]
    options = INSTANT | {"human": url("human.tar"), "exclude_like": url("test.tar")}
    options = helpers.flags(options | {"format": FORMATS, "threshold": 0})
    outcomes = [
        cli("run", *inputs, "-o", run, *options, "--keep-names", "--show", 20),
        *(cli(command, run) for command in ("status", "select", "export", "report", "verify")),
        cli("status", run, "--json"),
        cli("inspect", *inputs),
        cli("inspect", *inputs, "--json"),
        cli("inspect", url("")),
        cli("inspect", url("lists/a.csv"), "--image-root", url("")),
        cli("run", url("missing.tar"), "-o", run),
        cli("run", url("00.tar"), "-o", run),
        cli("status", url("run")),
    ]
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["samples_read"], set(summary["shards_failed"])) == (11, {"01.tar", "02.tar"})
    assert f"{http.url}/.../02.tar" in summary["shards_failed"]["02.tar"]
    assert (run / "report.html").exists()
    assert any((run / "work/errors").iterdir())
    assert holds_the_secret(run / "work/plan.json")
    assert leaks(run, outcomes) == []
    assert CAPTION in [row["text"] for row in helpers.decisions(run)]
    assert CAPTION in outcomes[0].out


def test_a_folder_that_is_named_by_its_secret(data, run, cli):
    for seed in range(2):
        write(data / f"{STEP}-{seed}/a.jpg", jpeg(seed))
    with serve(data) as server:
        inputs, options = f"{server.url}/{STEP}-{{0..1}}/a.jpg", INSTANT | {"format": FORMATS}
        outcomes = [
            cli("run", inputs, "-o", run, *helpers.flags(options), "--keep-names", "--show", 2),
            cli("inspect", inputs),
            cli("inspect", f"{server.url}/{STEP}"),
        ]
    assert [outcome.status for outcome in outcomes] == [0, 0, 2]
    assert {row["shard"] for row in helpers.decisions(run)} == {
        (host := server.url.removeprefix("http://")),
        f"{host}@1",
    }
    assert leaks(run, outcomes) == []


@pytest.mark.parametrize("status", [200, 400, 404])
def test_a_key_in_the_path_of_a_caption_server(data, run, cli, status):
    with chat_server() as server:
        if status != 200:
            server.reply = lambda request: (status, {"error": f"no /{STEP}/v1/chat/completions"})
        address = server.url.replace("/v1", f"/{STEP}/v1")
        options = INSTANT | {"captioner": "openai:any", "api_base": address, "format": FORMATS}
        outcomes = [cli("run", data, "-o", run, *helpers.flags(options)), cli("status", run)]
        assert server.requests
    assert (run / "summary.json").exists() == (outcomes[0].status == 0) == (status == 200)
    assert leaks(run, outcomes) == []


@pytest.mark.parametrize("command", ["finetune filter --adapter", "finetune captioner"])
def test_training(url, captioner, tmp_path, cli, command):
    options = {"captioner": captioner, "epochs": 1, "batch_size": 2, "device": "cpu"}
    inputs = [url("00.tar"), url("more/00.tar")]
    outcome = cli(*command.split(), *inputs, "-o", tmp_path / "model", *helpers.flags(options))
    assert outcome.status == 0, outcome.err
    assert leaks(tmp_path / "model", [outcome]) == []


@pytest.mark.parametrize("command", ["eval filter", "calibrate"])
def test_measuring(url, run, cli, command):
    options = ["--filter", INSTANT["filter"], "--json"]
    outcomes = [cli(*command.split(), url(name), *options) for name in ("00.tar", "02.tar")]
    assert [outcome.status for outcome in outcomes] == [0, 1]
    assert leaks(run, outcomes) == []


@pytest.mark.parametrize("path", ["{00..02}.tar", "a.csv", "{0..1}.jpg"])
def test_a_renewed_token_in_the_path_resumes(data, run, tmp_path, monkeypatch, path):
    for seed in range(2):
        write(data / f"{seed}.jpg", jpeg(seed))
    write(data / "a.csv", "image,caption\n0.jpg,red\n1.jpg,blue")
    with serve(tmp_path) as server:
        data.rename(tmp_path / "old")
        assert capfilt.run(f"{server.url}/old/{path}", run, **INSTANT).complete
        before = helpers.decisions(run)
        (tmp_path / "old").rename(tmp_path / "new")
        for method in ("Colours.caption", "ColourFilter.score"):
            monkeypatch.setattr(f"tests.own_models.{method}", lambda *_: pytest.fail("model work"))
        assert capfilt.run(f"{server.url}/new/{path}", run).complete
    assert helpers.decisions(run) == before
