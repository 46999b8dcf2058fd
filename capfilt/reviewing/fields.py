"""Reads the fields of a request."""

from typing import Any

from flask import request

from capfilt.errors import UsageError


def sent(name: str, kind: type, required: bool = True) -> Any:
    """Return a field of the request's JSON, after checking its type."""
    body = request.get_json()
    value = body.get(name) if isinstance(body, dict) else None
    if type(value) is not kind and (required or value is not None):
        raise UsageError(f"the request needs {name}, as {kind.__name__}")
    return value
