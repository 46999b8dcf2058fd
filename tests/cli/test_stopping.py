"""Each command is stopped while a server stalls. A stall outlasts the test, unless it is cut."""

import os
import signal
import threading
from contextlib import suppress

import pytest

import capfilt
from capfilt.io import web
from tests import helpers
from tests.children import CONTEXT, child_main
from tests.servers import serve

PATIENCE = 50
"""Less than one attempt at a read would take to time out."""


@pytest.fixture
def http(data):
    with serve(data) as server:
        server.stalled, over = threading.Event(), threading.Event()
        server.connections = []

        def stall(request):
            if request.command == "GET":
                request.reply(200, {"Content-Length": 10**6}, (data / "00.tar").read_bytes()[:2000])
            server.connections.append(request.connection.dup())
            server.stalled.set()
            over.wait()

        server.stall = stall
        yield server
        over.set()


def stop(http, tmp_path, arguments, number, when=lambda request: request.command == "GET"):
    assert PATIENCE < web.READ_SECONDS
    http.intercept = lambda request: when(request) and http.stall(request)
    log = tmp_path / "log"
    child = CONTEXT.Process(target=child_main, args=([*map(str, arguments)], log, None, 0, None))
    child.start()
    try:
        assert http.stalled.wait(120), log.read_text()
        os.kill(child.pid, number)
        child.join(PATIENCE)
        assert child.exitcode == 128 + number, log.read_text()
        assert "Traceback" not in log.read_text()
        for connection in http.connections:  # Nor is a worker left that holds one open.
            connection.settimeout(PATIENCE)
            with connection, suppress(ConnectionResetError):
                assert connection.recv(1) == b""
    finally:
        child.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_inspect(http, tmp_path, number, method):
    arguments = ["inspect", http.url + "/{00..02}.tar"]
    stop(http, tmp_path, arguments, number, lambda request: request.command == method)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("workers", [1, 2])
def test_run(http, tmp_path, run, models, number, workers):
    inputs, options = http.url + "/{00..04}.tar", models | {"workers": workers}
    for name in ("03.tar", "04.tar"):
        (http.folder / name).write_bytes((http.folder / "00.tar").read_bytes())

    def is_last(request):
        """One that the look at the first shards does not come to."""
        return request.command == "GET" and "04" in request.path

    stop(http, tmp_path, ["run", inputs, "-o", run, *helpers.flags(options)], number, is_last)
    http.intercept = lambda request: None
    assert capfilt.run(inputs, run, workers=1).complete


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("command", ["export", "report"])
def test_export_and_report(http, tmp_path, run, models, number, command):
    capfilt.plan(http.url + "/{00..02}.tar", run, threshold=0, **models)
    capfilt.caption(run)
    capfilt.score(run)
    stop(http, tmp_path, [command, run], number)
