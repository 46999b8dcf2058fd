import itertools
import random
import threading

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

import capfilt
from capfilt import UsageError
from capfilt.errors import ChangedWhileRead
from capfilt.io import downloads, storage
from capfilt.io.storage import Location
from tests import helpers
from tests.helpers import jpeg, pairs, results, write
from tests.own_models import INSTANT

FORMATS = ["webdataset", "parquet", "folder"]


class QuietHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    # Only S3: moto's whole server would search all its services for each request.
    app = create_backend_app("s3")
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=QuietHandler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    nothing = str(tmp_path_factory.mktemp("aws") / "nothing")
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": nothing,
        "AWS_SHARED_CREDENTIALS_FILE": nothing,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        for name, value in environment.items():
            patch.setenv(name, value)
        s3 = storage.filesystem("s3")
        s3.connect()
        assert s3.s3.meta.endpoint_url == environment["AWS_ENDPOINT_URL"]
        yield s3
    server.shutdown()


@pytest.fixture
def bucket(s3_server, data):
    name = f"bucket-{random.getrandbits(32)}"
    s3_server.mkdir(name)
    s3_server.put(f"{data}/", f"{name}/in/", recursive=True)
    return f"s3://{name}"


@pytest.fixture
def local_results(data, tmp_path):
    capfilt.run(data, tmp_path / "local", format=FORMATS, **INSTANT)
    return results(tmp_path / "local")


def test_s3_in_and_out_equals_a_local_run(bucket, s3_server, tmp_path, monkeypatch):
    for seed in range(3):  # Small shards, because each file of a folder takes many requests.
        shard = helpers.tar_bytes(helpers.sample_members([seed]))
        s3_server.pipe(f"{bucket}/in/0{seed}.tar", shard)
        write(tmp_path / f"small/0{seed}.tar", shard)
    capfilt.run(tmp_path / "small", tmp_path / "local", format=FORMATS, **INSTANT)
    capfilt.run(f"{bucket}/in", f"{bucket}/run", format=FORMATS, threshold=0, **INSTANT)
    for method in ("Colours.caption", "ColourFilter.score"):
        monkeypatch.setattr(f"tests.own_models.{method}", lambda *_: pytest.fail("model work"))
    capfilt.run(f"{bucket}/in/*.tar", f"{bucket}/run", threshold=0.5)
    assert capfilt.status(f"{bucket}/run").exported == 3
    s3_server.invalidate_cache()
    s3_server.get(f"{bucket}/run/", f"{tmp_path}/fetched/", recursive=True)
    assert results(tmp_path / "fetched") == results(tmp_path / "local")
    assert {row["kept"] for row in helpers.decisions(tmp_path / "local")} == {True, False}


def test_a_replaced_s3_object_is_noticed(bucket, s3_server, run):
    capfilt.run(f"{bucket}/in/{{00..02}}.tar", run, **INSTANT)
    s3_server.pipe(f"{bucket}/in/01.tar", helpers.tar_bytes(helpers.sample_members(range(20, 25))))
    capfilt.run(f"{bucket}/in", run)
    assert {row["key"] for row in helpers.decisions(run) if row["shard"] == "01.tar"} == {
        f"00{seed}" for seed in range(20, 25)
    }


def test_a_broken_s3_stream_is_resumed(bucket, data, monkeypatch):
    from s3fs import S3File

    read, calls = S3File.read, itertools.count()

    def breaking(file, length=-1):
        if next(calls) % 2:
            raise ConnectionResetError
        return read(file, 3000)

    monkeypatch.setattr(S3File, "read", breaking)
    assert pairs(f"{bucket}/in") == pairs(data)
    assert next(calls) > 20


@pytest.mark.parametrize("seek", [False, True])
def test_an_s3_object_replaced_during_a_read(bucket, s3_server, monkeypatch, seek):
    monkeypatch.setattr(downloads, "BLOCK_SIZE", 2**16)
    s3_server.pipe(f"{bucket}/big", b"a" * 2**22)
    with Location(f"{bucket}/big").open() as file:
        assert file.read(1) == b"a"
        s3_server.pipe(f"{bucket}/big", b"b" * 2**22)
        if seek:
            file.seek(2**21)
        with pytest.raises(ChangedWhileRead):
            file.read()


def test_s3_uses_a_proxy(s3_server, http, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", http.url)
    http.intercept = lambda request: (403, {})
    fresh = fsspec.filesystem("s3", skip_instance_cache=True)
    monkeypatch.setattr(storage, "filesystem", lambda protocol: fresh)
    with pytest.raises(OSError, match="can't reach"):
        Location("s3://bucket/00.tar").read_bytes()
    assert http.log[0].path == f"{s3_server.s3.meta.endpoint_url}/bucket/00.tar"


def test_a_failed_write_leaves_no_object(bucket):
    def write_half():
        with Location(f"{bucket}/out").publish() as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert Location(f"{bucket}/out").info() is None


def test_folders_manifests_and_parquet_from_s3_and_http(bucket, s3_server, http, data):
    write(data / "more/photos/a b.jpg", jpeg(0))
    write(data / "more/photos/a b.txt", "one")
    write(data / "more/lists/a.csv", "image,caption\n../photos/a b.jpg,one")
    pq.write_table(
        pa.Table.from_pylist([{"jpg": jpeg(0), "caption": "one"}]), data / "more/a.parquet"
    )
    s3_server.put(f"{data}/more/", f"{bucket}/more/", recursive=True)
    inputs = [
        f"{root}/more/{path}"
        for root in (bucket, http.url)
        for path in ("lists/a.csv", "a.parquet")
    ]
    for path in [*inputs, f"{bucket}/more/photos"]:
        assert pairs(path) == [(jpeg(0), ("one",))]


@pytest.mark.parametrize("ranges", [True, False])
def test_http_connections_that_break_mid_shard(http, data, tmp_path, run, ranges):
    filler = [(f"{seed:04d}.bin", random.Random(seed).randbytes(10**6)) for seed in range(5, 10)]
    helpers.write_tar(data / "01.tar", sorted([*helpers.sample_members(range(5, 10)), *filler]))
    starts = []

    def breaks(name, start):
        """With ranges every long connection breaks; without them, every other one."""
        starts.append(start)
        return start + 2 * 10**6 if ranges or len(starts) % 2 else None

    http.ranges, http.statuses, http.breaks = ranges, [503, 500, 429], breaks
    assert capfilt.run(http.url + "/{00..02}.tar?token=a", run, threshold=0, **INSTANT).complete
    assert any(starts) == ranges
    capfilt.run(data, tmp_path / "local", threshold=0, **INSTANT)
    assert results(run) == results(tmp_path / "local")


def test_retries_are_bounded_and_a_rerun_recovers(http, local_results, run):
    http.breaks = lambda name, _: 5000 if name == "01.tar" else None
    summary = capfilt.run(http.url + "/{00..02}.tar", run, salvage=True, format=FORMATS, **INSTANT)
    assert "can't reach" in summary.shards_failed["01.tar"]
    assert (summary.samples_read, summary.shards_salvaged) == (10, {})
    assert http.requests < 60
    http.breaks = lambda name, start: None
    capfilt.run(http.url + "/{00..02}.tar", run, salvage=False)
    assert results(run) == local_results


def test_a_refusal_is_not_retried(http):
    with pytest.raises(UsageError, match="does not exist"):
        pairs(f"{http.url}/99.tar")
    http.statuses = [403] * 10
    with pytest.raises(OSError, match="403"):
        pairs(f"{http.url}/00.tar")
    assert http.requests == 4  # Twice each time: HEAD, then GET.


def test_http_is_read_only(http, data):
    with pytest.raises(UsageError, match="can't write to"):
        capfilt.run(data, f"{http.url}/run")
    assert http.requests == 0


def test_a_missing_package_names_the_extra(monkeypatch):
    def missing(protocol, **_):
        raise ImportError("Install gcsfs")

    monkeypatch.setattr(fsspec, "filesystem", missing)
    with pytest.raises(UsageError, match=r"Install gcsfs.*`remote`"):
        storage.filesystem("gs")


def test_parts_stage_on_s3_and_the_whole_export_moves_it_into_place(
    bucket, s3_server, data, tmp_path
):
    options = INSTANT | {"threshold": 0, "format": "parquet"}
    for inputs, run in (data, tmp_path / "local"), (f"{bucket}/in", f"{bucket}/run"):
        capfilt.run(inputs, run, **options)
    capfilt.export(tmp_path / "local", format="webdataset", repack=7)
    for part in ("1/2", "2/2"):
        capfilt.export(f"{bucket}/run", format="webdataset", repack=7, part=part)
    assert len(Location(f"{bucket}/run/work/staged/webdataset/files").names()) == 5
    capfilt.export(f"{bucket}/run")
    s3_server.invalidate_cache()
    s3_server.get(f"{bucket}/run/", f"{tmp_path}/fetched/", recursive=True)
    assert results(tmp_path / "fetched") == results(tmp_path / "local")
