"""Lets in only the page's own requests.

Any other site that the browser shows, and any other user of this machine, can reach a port on
loopback. So every address starts with a secret. A cookie would not do: all ports share them.
"""

import secrets
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request

# Any port is allowed, since an ssh forward may change it.
LOOPBACK = ("127.0.0.1", "localhost", "::1")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


def guard(app: Flask, secret: str) -> None:
    @app.before_request
    def admit() -> None:
        if not is_loopback(request.host):
            abort(403, "open the page as 127.0.0.1 or localhost")
        origin, page_origin = request.headers.get("Origin"), f"http://{request.host}"
        if origin != page_origin and (origin or request.method not in ("GET", "HEAD")):
            abort(403, "only the review page itself may ask this")
        given = request.path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), secret.encode()):
            abort(403, "`capfilt review` has a new address; open the one that it printed last")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def is_loopback(host: str) -> bool:
    try:
        return urlsplit(f"//{host}").hostname in LOOPBACK
    except ValueError:
        return False
