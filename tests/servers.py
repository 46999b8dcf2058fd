"""An HTTP server on loopback that serves a folder, and misbehaves on request."""

import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(with_body=False)

    def do_GET(self):
        self.answer(with_body=True)

    def answer(self, with_body):
        server = self.server
        server.requests += 1
        path = server.folder / unquote(self.path.partition("?")[0]).lstrip("/")
        if server.statuses or not path.is_file():
            self.send_error(server.statuses.pop() if server.statuses else 404)
            return
        data, wanted = path.read_bytes(), re.match(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(wanted[1]) if wanted and server.ranges else 0
        self.send_response(206 if wanted and server.ranges else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.send_header("ETag", f'"{hash(data)}"')
        self.end_headers()
        if with_body:
            stop = server.breaks(path.name, start)
            with suppress(ConnectionError):
                self.wfile.write(data[start:stop])

    def log_message(self, *_):
        pass


@contextmanager
def serve(folder):
    """`breaks(name, start)` gives the byte at which to hang up; `statuses` are sent first."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}"
        server.ranges, server.statuses, server.requests = True, [], 0
        server.breaks = lambda name, start: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
