import logging
import pickle
import traceback

import pytest

from capfilt.errors import CapfiltError, UsageError, describe
from capfilt.io.storage import Location
from capfilt.readers.numbering import number_shards
from capfilt.records import Shard
from capfilt.redaction import redacted, without_secrets

PUBLIC = "https://example.org/a.tar"


@pytest.mark.parametrize(
    "password",
    ["pw", "p%40w%2F", "p@w", "p/w", "123/w", "p@w/x", "p?w", "p#w", "p w", "p:w", "p'\")w", "ü"],
)
@pytest.mark.parametrize("query", ["", "?token=a/b+c%3D&mail=x@y.org/z&sig=d", "?bare"])
@pytest.mark.parametrize("sentence", ["{}", "can't reach {} (403)", "url='{}')", "{}: gone, {}."])
def test_a_url_loses_its_secrets(password, query, sentence):
    url = f"https://me:{password}@example.org/a.tar{query}"
    assert redacted(sentence.replace("{}", url)) == sentence.replace("{}", PUBLIC)


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("https://TOKEN@example.org/a.tar", PUBLIC),
        ("https://example.org/a.tar#access_token=x", PUBLIC),
        ("https%3A%2F%2Fme%3Apw%40example.org%2Fa.tar%3Ftoken%3Dx", PUBLIC),
        ("/cwd/https:/me:pw@example.org/a.tar?x", "/cwd/https:/example.org/a.tar"),
        ("https://example.org/my photos/a.jpg?sig=x", "https://example.org/.../a.jpg"),
        ("retries exceeded with url: /a.tar?sig=x", "retries exceeded with url: /a.tar"),
        ("http://me:p/w@nas/a.tar", "http://nas/a.tar"),
        ("http://me:pw@[::1]:80/a@2x.jpg", "http://[::1]:80/a@2x.jpg"),
        ("zip://a::sftp://me:pw@nas/a.zip", "zip://a::sftp://nas/a.zip"),
    ],
)
def test_other_shapes(text, public):
    assert redacted(text) == public


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("/s/TOKEN/00.tar", "/.../00.tar"),
        ("/s/TOKEN/{00..09}.tar.gz?sig=a/b.tar", "/.../{00..09}.tar.gz"),
        ("/my holiday photos/TOKEN/a.parquet", "/.../a.parquet"),
        ("/TOKEN/v1", "/.../v1"),
        ("/s/TOKEN", "/..."),
        ("/TOKEN/", "/..."),
        ("/TOKEN?download=1", "/..."),
        ("/s/eyJhbGciOi.eyJzdWIiOi.SflKxwRJSMeKKF2QT4", "/..."),
        ("/a.tar;jsessionid=TOKEN.node1", "/..."),
        ("/s/TOKEN/a.tar#TOKEN", "/.../a.tar"),
        ("/", "/"),
        ("", ""),
    ],
)
@pytest.mark.parametrize("sentence", ["{}", "can't reach {} (403)", "url='{}')", "{}: gone, {}."])
def test_a_web_url_shows_only_its_host_and_file_name(path, shown, sentence):
    public = sentence.replace("{}", f"https://example.org{shown}")
    assert redacted(sentence.replace("{}", f"https://example.org{path}")) == public
    assert redacted(public) == public


def test_a_token_that_the_server_quotes_back():
    text = "https://example.org/{0}/v1 refuses the request (Cannot POST /{0}/v1/chat)"
    assert redacted(text.format("k3y-of-16-digits")) == text.format("...")


def test_shards_are_not_named_by_a_web_urls_folders():
    paths = ["/s/ONE/00.tar", "/s/TWO/00.tar", "/s/THREE", "/s/FOUR?x=/a.tar"]
    urls = [f"https://me:pw@example.org{path}" for path in paths] + ["s3://bucket/a/00.tar"]
    shards = number_shards(Shard(-1, "", "webdataset", url, "") for url in urls)
    names = ["00.tar", "00.tar@1", "example.org", "example.org@3", "a/00.tar"]
    assert [shard.name for shard in shards] == names


@pytest.mark.parametrize(
    "text",
    [
        "hf://datasets/a/b@v1.0/c.tar",
        "https://example.org:8080/a@2x.jpg",
        "http://nas:9000/a@2x.jpg is gone; write to me@example.org",
        "s3://bucket/set/0?.tar",
        "https://example.org/a.csv has no row for photos/a.jpg",
        "file:///data/me@example.org/a.parquet#1",
        "What is this? Answer: a dog",
    ],
)
def test_what_holds_no_secret_stays(text):
    assert redacted(text) == text


@pytest.mark.parametrize(
    "piece",
    ["http://", "@a.", "a:", "?a", "?", "%3A%2F", "://a:b ", ".", "@[", "/a b", "/a.b", "a"],
)
def test_a_huge_text_is_no_burden(piece):
    """In quadratic time, this would take hours."""
    for text in (start + piece * 300_000 for start in ("http://a:", "http://a/")):
        assert len(redacted(text)) <= len(text)
        assert len(without_secrets(text)) <= len(text)


def test_errors_and_log_records(caplog):
    url = "https://me:pw@example.org/a.tar?token=x"
    assert pickle.loads(pickle.dumps(UsageError(f"no {url}"))).args == (f"no {PUBLIC}",)
    assert describe(ValueError(url)) == f"ValueError: {PUBLIC}"
    logging.getLogger("capfilt").warning("%d%% of %s", 5, url)
    assert caplog.messages == [f"5% of {PUBLIC}"]


@pytest.mark.parametrize("trouble", ["403", "404", "500", "loop", "signed redirect"])
def test_no_secret_in_what_a_caller_catches(http, trouble):
    def intercept(request):
        if trouble == "loop" or (trouble == "signed redirect" and "Sig" not in request.path):
            return 302, {"Location": "/s3cr3t/other?Sig=s3cr3t"}
        return int(trouble) if trouble.isdigit() else 403, {}

    http.intercept = intercept
    location = Location(http.url.replace("//", "//me:s3cr3t%2F@") + "/s3cr3t/a.tar?token=s3cr3t")
    with pytest.raises((OSError, CapfiltError), match=r"127\.0\.0\.1:\d+/\.\.\./a\.tar") as caught:
        location.open()
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("password", ["s3cr3t/x", "s3cr3t#x", "s3cr3t?x"])
def test_a_password_that_needs_encoding(http, cli, monkeypatch, password):
    monkeypatch.setenv("CAPFILT_DEBUG", "1")
    outcome = cli("inspect", http.url.replace("//", f"//me:{password}@") + "/00.tar")
    assert "must be written as %2F" in outcome.err
    assert "s3cr3t" not in outcome.err


def test_usage_errors(cli):
    url = "http://me:s3cr3t@127.0.0.1/a.tar?token=s3cr3t"
    for arguments in (["status", "run", url], [url]):
        assert "s3cr3t" not in (outcome := cli(*arguments)).err
        assert (outcome.status, "127.0.0.1/a.tar" in outcome.err) == (2, True)
