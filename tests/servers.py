"""HTTP servers on loopback that misbehave on request: for files, the Hub and captions."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from capfilt.backends.judge.quiz import TRUTHS


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_CONNECT(self):
        self.do_GET()

    def do_GET(self):
        server = self.server
        server.requests += 1
        server.log.append(self)
        if reply := server.intercept(self):
            self.reply(*reply)
        elif server.statuses:
            self.send_error(server.statuses.pop())
        else:
            self.route(unquote(urlsplit(self.path).path).lstrip("/"))

    def route(self, name):
        server, path = self.server, self.server.folder / name
        if not path.is_file():
            self.send_error(404)
            return
        data, wanted = path.read_bytes(), re.match(r"bytes=(\d+)-", self.headers.get("Range", ""))
        status, start, headers = 200, 0, server.marks(data)
        if wanted and server.ranges:
            status, start = 206, int(wanted[1])
            if start >= len(data):
                self.reply(416, {"Content-Range": f"bytes */{len(data)}"})
                return
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        stop = server.breaks(path.name, start) if self.command == "GET" else None
        self.reply(status, {"Content-Length": len(data) - start} | headers, data[start:stop])

    def reply(self, status, headers, body=b""):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def running(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(64)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve(folder, handler=Handler):
    """`breaks(name, start)` gives the byte at which to hang up; `statuses` are sent first.
    `intercept(request)` may give a status, headers and a body to send in the file's place.
    A request may name any host, so this is also a proxy that answers by itself."""
    with running(handler) as server:
        server.folder, server.ranges, server.statuses, server.requests = folder, True, [], 0
        server.breaks = lambda name, start: None
        server.intercept, server.log = lambda request: None, []
        server.marks = lambda data: {"ETag": f'"{digest(data)}"'}
        yield server


def digest(data):
    return hashlib.sha1(data).hexdigest()


class HubHandler(Handler):
    """The dataset `owner/set`, in any revision. Its files are redirected to the server `cdn`."""

    def route(self, name):
        if found := re.fullmatch(r"datasets/owner/set/resolve/(?:refs/\w+/)?\w+/(.*)", name):
            self.reply(
                302, {"Location": f"{self.server.cdn.url}/{quote(found[1])}?Signature=s3cr3t"}
            )
        elif found := re.fullmatch(r"api/datasets/owner/set/tree/(?:refs/\w+/)?\w+/?(.*)", name):
            self.list(self.server.folder / found[1])
        else:
            self.reply(401, {"X-Error-Message": "Invalid username or password."})

    def list(self, folder):
        if not folder.is_dir():
            self.reply(404, {"X-Error-Code": "EntryNotFound"})
            return
        query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
        paths = sorted(
            folder.rglob("*") if query["recursive"].lower() == "true" else folder.iterdir()
        )
        start, headers = int(query.get("cursor", 0)), {}
        if (stop := start + self.server.page_size) < len(paths):
            following = f"{self.server.url}{self.path.partition('&cursor')[0]}&cursor={stop}"
            headers["Link"] = f'<{following}>; rel="next"'
        self.reply(200, headers, json.dumps(list(map(self.entry, paths[start:stop]))).encode())

    def entry(self, path):
        kind, data = ("file", path.read_bytes()) if path.is_file() else ("directory", b"")
        name = path.relative_to(self.server.folder).as_posix()
        return {"type": kind, "oid": digest(data), "size": len(data), "path": name}


@contextmanager
def hub_server(folder):
    with serve(folder, HubHandler) as server, serve(folder) as server.cdn:
        server.page_size = 1000
        yield server


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        image, text = request["messages"][0]["content"]
        request |= {
            "prompt": text["text"],
            "image": image["image_url"]["url"],
            "time": time.monotonic(),
        }
        request |= {"key": self.headers["Authorization"], "headers": str(self.headers)}
        self.server.requests.append(request)
        status, body, *headers = self.server.reply(request)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for header in [
                *headers,
                ("Content-Type", "application/json"),
                ("Content-Length", len(data)),
            ]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def completion(content, finish_reason="stop", **more):
    choice = {
        "message": {"role": "assistant", "content": content, **more},
        "finish_reason": finish_reason,
    }
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 70, "completion_tokens": 5}}


def error(status, message):
    return status, {"error": {"code": status, "message": message}}


def echo(request):
    return completion(f"Of {request['prompt']}.")


def statements(request):
    """The texts that a judge is asked about."""
    return list(map(json.loads, re.findall(r'^\S+ (".*")$', request["prompt"], re.MULTILINE)))


def judging(request):
    """Says No to each statement that has the word "false", and passes the quiz."""
    truths = [TRUTHS.get(text, "false" not in text) for text in statements(request)]
    words = ["Yes" if is_true else "No" for is_true in truths]
    numbered = "\n".join(f"{number}. {word}" for number, word in enumerate(words, 1))
    return completion(numbered if len(words) > 1 else f"{words[0]}.")


@contextmanager
def chat_server():
    """OpenAI's chat completions. `reply(request)` gives the status, the body and any headers."""
    with running(ChatHandler) as server:
        server.url, server.requests, server.reply = f"{server.url}/v1", [], echo
        yield server
