"""HTTP servers on loopback that misbehave on request: one for a folder, one for captions."""

import json
import re
import threading
import time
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
def serve(folder):
    """`breaks(name, start)` gives the byte at which to hang up; `statuses` are sent first."""
    with running(Handler) as server:
        server.folder, server.ranges, server.statuses, server.requests = folder, True, [], 0
        server.breaks = lambda name, start: None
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
        request["key"] = self.headers["Authorization"]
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


def echo(request):
    return completion(f"Of {request['prompt']}.")


@contextmanager
def chat_server():
    """OpenAI's chat completions. `reply(request)` gives the status, the body and any headers."""
    with running(ChatHandler) as server:
        server.url, server.requests, server.reply = f"{server.url}/v1", [], echo
        yield server
