import base64
import random
import time
from email.utils import formatdate

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import capfilt
from capfilt.errors import ChangedWhileRead
from capfilt.io.storage import Location
from tests import helpers
from tests.helpers import jpeg, pairs, write
from tests.own_models import INSTANT
from tests.servers import digest, serve

OLD, NEW = (random.Random(seed).randbytes(3 * 2**20) for seed in range(2))
PAGE = b"\n<!DOCTYPE html><html><body>Sign in</body></html>"
MARKS = {
    "ETag": lambda data: {"ETag": f'"{digest(data)}"', "Last-Modified": "always the same"},
    "Last-Modified": lambda data: {"Last-Modified": digest(data)},
    "nothing": lambda data: {},
}


@pytest.fixture
def big(http, data):
    """A file whose first connection breaks."""
    write(data / "big", OLD)
    http.breaks = lambda name, start: None if len(http.log) > 1 else 5000
    return Location(f"{http.url}/big")


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize(
    ("marks", "new"),
    [("ETag", NEW), ("Last-Modified", NEW), ("nothing", NEW + b"."), ("nothing", b"short")],
    ids=["ETag", "Last-Modified", "longer", "shorter"],
)
def test_a_resumed_download_never_joins_two_files(http, data, big, marks, new, ranges):
    http.marks, http.ranges = MARKS[marks], ranges
    with big.open() as file:
        write(data / "big", new)
        with pytest.raises(ChangedWhileRead, match="changed while it was being read"):
            file.read()
    assert http.requests == 2


@pytest.mark.parametrize("marks", MARKS)
def test_an_unchanged_file_resumes(http, big, marks):
    http.marks = MARKS[marks]
    assert big.read_bytes() == OLD


def test_a_weakened_etag_is_the_same(http, big):
    http.marks = lambda data: {"ETag": '"1"' if len(http.log) == 1 else 'W/"1"'}
    assert big.read_bytes() == OLD


@pytest.mark.parametrize(("start", "is_usable"), [(4096, True), (0, True), (8192, False)])
def test_a_range_other_than_the_one_asked_for(http, big, start, is_usable):
    span = {"Content-Range": f"bytes {start}-{len(OLD) - 1}/{len(OLD)}"}
    http.intercept = lambda request: "Range" in request.headers and (206, span, OLD[start:])
    if is_usable:
        assert big.read_bytes() == OLD
    else:
        with pytest.raises(OSError, match="asked for byte 5000, the server sent byte 8192"):
            big.read_bytes()


def test_pictures_that_are_named_with_a_token(http, data):
    for seed in range(2):
        write(data / f"{seed}.jpg", jpeg(seed))
    samples = helpers.read(http.url + "/{0..1}.jpg?token=abc")
    assert [(s.key, s.image) for s in samples] == [("0.jpg", jpeg(0)), ("1.jpg", jpeg(1))]


def test_a_server_that_sends_a_little_at_a_time(http, data):
    http.breaks = lambda name, start: start + 1000
    assert pairs(f"{http.url}/00.tar") == pairs(data / "00.tar")


def test_parquet_replaced_between_its_footer_and_its_rows(http, data):
    def save(contents):
        table = pa.table({"jpg": [jpeg(0) + contents], "caption": ["one"]})
        pq.write_table(table, data / "a.parquet", compression="none")

    def replace_after_the_footer(name, start):
        if start:
            save(NEW)

    save(OLD)
    http.breaks = replace_after_the_footer
    with Location(f"{http.url}/a.parquet").open() as file, pytest.raises(ChangedWhileRead):
        pq.ParquetFile(file).read()


def test_a_change_is_not_salvaged(http, data, run):
    def change_and_break(name, start):
        if name == "01.tar":
            helpers.write_tar(data / name, helpers.sample_members(range(http.requests, 99)))
            return start + 9000
        return None

    http.breaks = change_and_break
    summary = capfilt.run(http.url + "/{00..02}.tar", run, salvage=True, **INSTANT)
    assert "changed while it was being read" in summary.shards_failed["01.tar"]
    assert (summary.samples_read, summary.shards_salvaged) == (10, {})


@pytest.mark.parametrize("name", ["00.tar", "a.parquet", "a.jpg", "a.txt", "a.csv"])
@pytest.mark.parametrize("use", [Location.info, Location.open, Location.read_bytes])
def test_a_sign_in_page(http, name, use):
    http.intercept = lambda request: (200, {"Content-Type": "text/html; charset=utf-8"}, PAGE)
    with pytest.raises(OSError, match=r"web page \(HTML\), perhaps to sign in"):
        use(Location(f"{http.url}/{name}"))
    assert http.requests <= 2


def test_a_sign_in_page_on_resuming_and_without_a_type(http, data):
    http.breaks = lambda name, start: 5000
    http.intercept = lambda request: "Range" in request.headers and (200, {}, PAGE)
    with pytest.raises(OSError, match="sign in"):
        Location(f"{http.url}/00.tar").read_bytes()


@pytest.mark.parametrize(
    ("name", "kind", "body"),
    [("a.jpg", "image/jpeg", PAGE), ("a.txt", "text/plain", PAGE), ("a.jpg", "text/html", jpeg(0))],
    ids=["a saved page", "a caption", "a wrong type"],
)
def test_what_is_no_sign_in_page(http, name, kind, body):
    http.intercept = lambda request: (200, {"Content-Type": kind}, body)
    location = Location(f"{http.url}/{name}")
    assert (location.info().size, location.read_bytes()) == (len(body), body)


@pytest.mark.parametrize("use", [Location.info, Location.read_bytes])
@pytest.mark.parametrize(
    ("status", "headers", "pause"),
    [
        (429, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": "120"}, 120),
        (429, {"RateLimit": '"api";r=0;t=55'}, 55),
        (429, {"Retry-After": "soon"}, 0.25),
        (429, {"Retry-After": formatdate(0, usegmt=True)}, 0.25),
    ],
)
def test_retry_after(http, pauses, use, status, headers, pause):
    http.intercept = lambda request: not pauses and (status, headers)
    assert use(Location(f"{http.url}/00.tar"))
    # After a HEAD that fails, fsspec tries GET.
    assert (pauses, http.requests) == ([pause], 3 if use is Location.info else 2)


def test_a_pause_past_the_limit_is_not_made(http, pauses):
    tomorrow = formatdate(time.time() + 86400, usegmt=True)
    http.intercept = lambda request: (429, {"Retry-After": tomorrow})
    with pytest.raises(OSError, match=r"429 Too Many Requests, and asks for a pause of 86,\d+ s"):
        Location(f"{http.url}/00.tar").open()
    assert pauses == []


@pytest.mark.parametrize("marks", MARKS)
@pytest.mark.parametrize("head", [None, (403, {}), (200, {"Content-Length": None, "ETag": "h"})])
def test_versions_stay_those_that_name_stored_runs(http, data, marks, head):
    http.marks = MARKS[marks]
    http.intercept = lambda request: request.command == "HEAD" and head
    contents = (data / "00.tar").read_bytes()
    sent = (head[1] if head else {}) | http.marks(contents)
    mark = sent.get("ETag") or sent.get("Last-Modified") or ""
    assert Location(f"{http.url}/00.tar").info().version == f"{len(contents)}:{mark}"


def test_an_empty_file(http, data):
    write(data / "a.txt", b"")
    assert Location(f"{http.url}/a.txt").read_bytes() == b""


@pytest.mark.parametrize("scheme", ["http://", ""])
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy"])
def test_a_proxy_is_used_unless_the_host_is_exempt(http, data, monkeypatch, variable, scheme):
    expected = pairs(data / "00.tar")
    with serve(data) as proxy:
        monkeypatch.setenv(variable, f"{scheme}me:pw@127.0.0.1:{proxy.server_port}")
        assert pairs(f"{http.url}/00.tar") == expected
        assert http.requests == 0
        assert {(r.path, r.headers["Proxy-Authorization"]) for r in proxy.log} == {
            (f"{http.url}/00.tar", f"Basic {base64.b64encode(b'me:pw').decode()}")
        }
        proxy.log.clear()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert pairs(f"{http.url}/00.tar") == expected
        assert proxy.log == []


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_https_asks_its_proxy_for_a_tunnel(http, data, monkeypatch, scheme):
    with serve(data) as proxy:
        proxy.intercept = lambda request: (407, {})
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:s3cr3t@127.0.0.1:{proxy.server_port}")
        with pytest.raises(OSError, match="407") as caught:
            Location(f"https://127.0.0.1:{http.server_port}/00.tar").open()
    assert {(r.command, r.path) for r in proxy.log} == {
        ("CONNECT", f"127.0.0.1:{http.server_port}")
    }
    assert "s3cr3t" not in str(caught.value)
