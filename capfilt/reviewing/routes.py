"""The addresses that the page asks, as a Flask application."""

import shlex
from pathlib import Path

from flask import Blueprint, Flask, Response, render_template, request, send_from_directory
from werkzeug.exceptions import HTTPException

from capfilt.errors import CapfiltError, UsageError, describe
from capfilt.records import fingerprint
from capfilt.redaction import redacted
from capfilt.reviewing import browsing
from capfilt.reviewing.auditing import audit_routes
from capfilt.reviewing.browsing import Json, Place
from capfilt.reviewing.catalog import Catalog, Outdated
from capfilt.reviewing.correction_routes import correction_routes
from capfilt.reviewing.describing import described
from capfilt.reviewing.guard import guard
from capfilt.reviewing.pictures import NoPicture, Pictures, Wanted
from capfilt.reviewing.queries import PageQuery

PAGE = Path(__file__).parent / "page"
# Not from `mimetypes`, which takes them from the system, where they may be wrong.
KINDS = {".css": "text/css", ".js": "text/javascript"}
SIDES = {"small": 400, "large": 1400}
LARGEST_REQUEST = 2**20
STATUSES: dict[type, int] = {NoPicture: 404, Outdated: 409, UsageError: 400}


def make_app(catalog: Catalog, name: str, secret: str) -> Flask:
    """`name` is the run as the user gave it."""
    app = Flask(__name__, static_folder=None, template_folder=PAGE)
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST
    app.json.sort_keys = False  # type: ignore[attr-defined]
    guard(app, secret)
    others = browsing_routes, correction_routes, audit_routes
    for routes in page_routes(catalog, name), *(make(catalog) for make in others):
        app.register_blueprint(routes, url_prefix=f"/{secret}")
    for kind in (CapfiltError, OSError, HTTPException):
        app.register_error_handler(kind, as_message)
    return app


def as_message(error: Exception) -> tuple[Json | str, int]:
    if isinstance(error, HTTPException):
        if "text/html" in request.accept_mimetypes.values():  # A person has opened the address.
            return render_template("elsewhere.html"), error.code or 500
        return {"error": error.description}, error.code or 500
    return {"error": describe(error)}, STATUSES.get(type(error), 500)


def asked() -> tuple[PageQuery, Place]:
    shard, position = (request.args.get(name, 0, int) for name in ("shard", "position"))
    rank = request.args.get("rank", 0.0 if "shard" in request.args else Place().rank, float)
    return PageQuery.parse(request.args), Place(rank, shard, position)


def page_routes(catalog: Catalog, name: str) -> Blueprint:
    routes, pictures = Blueprint("page", __name__), Pictures()

    @routes.get("/")
    def index() -> str:
        return render_template("index.html", run=fingerprint(catalog.root.url))

    @routes.get("/page/<file>")
    def page(file: str) -> Response:
        return send_from_directory(PAGE, file, mimetype=KINDS.get(Path(file).suffix))

    @routes.get("/state")
    def state() -> Json:
        now = catalog.now()
        return {
            "name": redacted(name),
            "command": f"capfilt export {shlex.quote(redacted(name))}",
            "version": now.version,
            "corrected": now.corrected_pictures,
            "marked": len(now.audit.marks),
        }

    @routes.get("/picture/<int:shard>/<int:position>/<checksum>/<any(small, large):size>")
    def picture(shard: int, position: int, checksum: str, size: str) -> Response:
        now = catalog.latest
        key = now.rows(sheet := now.sheet(shard), position, checksum)[0]["key"]
        jpeg = pictures.jpeg(now.run, sheet.shard, Wanted(position, key, checksum), SIDES[size])
        lasting = {"Cache-Control": "private, max-age=3600, immutable"}
        return Response(jpeg, mimetype="image/jpeg", headers=lasting)

    return routes


def browsing_routes(catalog: Catalog) -> Blueprint:
    routes = Blueprint("browsing", __name__)

    @routes.get("/samples")
    def samples() -> Json:
        now, (query, start) = catalog.now(), asked()
        if (number := request.args.get("number", type=int)) is not None:
            start = browsing.place_of(now, query, max(number - 1, 0))
        places = browsing.page(now, query, start, backwards="backwards" in request.args)
        return {"samples": described(now, places, query), "version": now.version}

    @routes.get("/again")
    def again() -> Json:
        """The samples that a page shows, whether or not its filters still find them."""
        now, (query, _) = catalog.now(), asked()
        numbers = (request.args.getlist(name, int) for name in ("shard", "position"))
        places = [Place(0, *place) for place in zip(*numbers, strict=False)]
        return {"samples": described(now, places, query), "version": now.version}

    @routes.get("/count")
    def count() -> Json:
        return browsing.count(catalog.now(), *asked())

    @routes.get("/choices")
    def choices() -> Json:
        return browsing.choices(catalog.now())

    return routes
