"""The addresses that audit mode asks."""

from flask import Blueprint

from capfilt.reviewing.auditing import Auditor
from capfilt.reviewing.browsing import Json
from capfilt.reviewing.catalog import Catalog
from capfilt.reviewing.fields import sent


def audit_routes(catalog: Catalog) -> Blueprint:
    routes, auditor = Blueprint("audit", __name__), Auditor(catalog)

    @routes.post("/audit/mark")
    def mark() -> Json:
        return auditor.mark((sent("checksum", str), sent("text", str)), sent("right", bool))

    routes.add_url_rule("/audit", view_func=auditor.state)
    routes.add_url_rule("/audit/undo", view_func=auditor.undo, methods=["POST"])
    routes.add_url_rule("/audit/restart", view_func=auditor.restart, methods=["POST"])
    return routes
