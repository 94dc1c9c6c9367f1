"""Serves each operation at its route."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, get_origin

import msgspec
from flask import Response, current_app, g, request
from msgspec import Struct, structs

from webhooks.model.errors import Misuse
from webhooks.model.text import printable
from webhooks.operations.declaring import REQUIRED, Bulk, Caller, Operation
from webhooks.operations.inputs import FILTER_TYPES, Selection, Text, selection_in
from webhooks.web import access, uploads

LINES = "application/x-ndjson"


class Endpoint:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.name = operation.run.__name__
        self.method, self.path = operation.route.split()
        self.in_path = {one.name: one.typed.wire for one in operation.inputs if f"{{{one.name}}}" in self.path}
        self.streams = get_origin(operation.result) is Iterator

    @cached_property
    def shape(self) -> type[Struct] | None:
        """Of a GET's query, or a POST's body. An unknown field is refused: a misspelt filter would select more."""
        fields: list[Any] = []
        for one in self.operation.inputs:
            if one.hint is Selection:
                fields += self._selection_fields(one.name)
            elif one.name not in self.in_path:
                fields.append((one.name, one.typed.wire) + (() if one.default is REQUIRED else (one.default,)))
        if isinstance(self.operation, Bulk):
            fields.append(("dry_run", bool, False))
        name = self.name.title().replace("_", "") + "Request"
        return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True) if fields else None

    def __call__(self, **path: str) -> Response:
        access.require_bearer(publisher_too=self.operation.role == "publish")
        try:
            given = self._sent(path)
        except (ValueError, RecursionError) as error:
            raise Misuse(f"The request is not valid: {error}") from None
        for one in self.operation.inputs:
            if one.hint is Selection:
                given[one.name] = selection_in(given)
            else:
                given[one.name] = one.read(given[one.name], one.name)
        given["runtime"] = access.runtime()
        given["actor"] = f"API from {access.client_address()}"
        given["caller"] = Caller(g.role, uploads.headers(request.environ))
        result = self.operation.call(given)
        if self.streams:
            return Response((msgspec.json.encode(item) + b"\n" for item in result), content_type=LINES)
        return Response(msgspec.json.encode(result), content_type="application/json")

    def _selection_fields(self, input_name: str) -> Iterator[Any]:
        yield from ((name, typed.wire | None, None) for name, typed in FILTER_TYPES.items())
        if input_name == "chosen":
            yield "all", bool, False
        if input_name == "chosen" and self.method == "POST":
            yield "ids", list[Text | int], []

    def _sent(self, path: dict[str, str]) -> dict[str, Any]:
        found = {
            name: msgspec.convert(printable(text), self.in_path[name], strict=False) for name, text in path.items()
        }
        if self.shape and self.method == "GET":
            return found | structs.asdict(msgspec.convert(_query(), self.shape, strict=False))
        if request.args:  # ignoring ?dry_run=true would do the real thing
            raise ValueError("this operation takes no query parameters")
        if not self.shape:
            return found
        with current_app.extensions["hookline.uploads"].body(
            request.environ, access.runtime().settings.max_body
        ) as body:
            return found | structs.asdict(msgspec.json.decode(body or b"{}", type=self.shape))


def _query() -> dict[str, str]:
    for name, values in request.args.lists():
        if len(values) > 1:
            raise ValueError(f"{name} is given more than once")
    return request.args.to_dict()
