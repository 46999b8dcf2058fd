import http.client
import json
import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

import pytest

import capfilt
from capfilt.reviewing import server
from tests import helpers
from tests.reviewing import zoo

MARKUP = '</bdi><script>document.title="ran"</script><img src=x onerror="alert(1)">{{ 7*7 }} 100%'


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    """Asks as the page does."""

    def __init__(self, url):
        self.url, self.address = url, urlsplit(url)
        self.origin = f"http://{self.address.netloc}"
        self.changes = []

    def ask(self, path, body=None, **headers):
        if body is not None:
            headers = {"Content-Type": "application/json", "Origin": self.origin} | headers
        path = path if path.startswith("/") else self.address.path + path
        with closing(http.client.HTTPConnection(self.address.netloc)) as connection:
            connection.request(
                "GET" if body is None else "POST",
                path,
                None if body is None else json.dumps(body),
                {name: value for name, value in headers.items() if value},
            )
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path, **query):
        answer = self.ask(f"{path}?{urlencode(query)}")
        assert answer.status == 200, answer.body
        return answer.json

    def post(self, path, **body):
        answer = self.ask(path, body)
        assert answer.status == 200, answer.body
        return answer.json

    def samples(self, **query):
        """Those of all pages."""
        found, place = [], {}
        while page := self.get("samples", **query, **place)["samples"]:
            found += page
            place = {name: page[-1][name] for name in ("rank", "shard")}
            place["position"] = page[-1]["position"] + 1
        return found

    def keys(self, **query):
        return [sample["key"] for sample in self.samples(**query)]

    def correct(self, sample, action, **texts):
        """Returns the sample as it then is."""
        picture = {name: sample[name] for name in ("shard", "position", "checksum")}
        answer = self.post("correct", **picture, action=action, **texts)
        self.changes.append(answer["change"])
        return answer["sample"]

    def undo(self):
        self.post("undo", change=self.changes.pop())

    def picture(self, sample, size="small"):
        return self.ask("picture/{shard}/{position}/{checksum}/".format(**sample) + size)


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(server, "SECONDS_BETWEEN_LOOKS", 0.005)  # Closing waits for the next look.
    with ExitStack() as servers:
        yield lambda run: Client(servers.enter_context(capfilt.review(run, port=0)).url)


@pytest.fixture
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def finished(tmp_path_factory, models):
    """Keys 0000 to 0059 in three tars, then one with markup, one with no text and a broken one.
    Each picture has three candidates for its caption, and the threshold drops nothing."""
    folder = tmp_path_factory.mktemp("reviewed")
    data = helpers.write_shards(folder / "data", shards=3, each=20)
    odd = [('"><u>a.jpg', helpers.jpeg(70)), ('"><u>a.txt', MARKUP), ("bare.jpg", helpers.jpeg(71))]
    helpers.write_tar(data / "odd.tar", [*odd, ("broken.jpg", "<script>"), ("broken.txt", "cut")])
    capfilt.run(data, folder / "run", candidates=3, threshold=0, keep_blank=True, **models)
    (folder / "run/report.html").unlink()  # Or every selection would bring it up to date.
    return folder / "run"


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "it's <b>run")


@pytest.fixture
def client(serve, run):
    return serve(run)


@pytest.fixture(scope="session")
def finished_zoo(tmp_path_factory):
    return zoo.make_run(tmp_path_factory.mktemp("zoo"))


@pytest.fixture
def pets(finished_zoo, tmp_path):
    """A run whose texts and fates are known: see zoo.py."""
    return shutil.copytree(finished_zoo, tmp_path / "pets")
