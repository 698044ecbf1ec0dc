"""Maps a REST request's method and URL to the RPC that it calls and the request fields that the URL gives. No I/O."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from starfire.net.rpc import Code, RpcError

_DATABASE_VERBS = {
    b"batchGet": "BatchGetDocuments",
    b"batchWrite": "BatchWrite",
    b"beginTransaction": "BeginTransaction",
    b"commit": "Commit",
    b"executePipeline": "ExecutePipeline",
    b"rollback": "Rollback",
}
_PARENT_VERBS = {
    b"listCollectionIds": "ListCollectionIds",
    b"partitionQuery": "PartitionQuery",
    b"runAggregationQuery": "RunAggregationQuery",
    b"runQuery": "RunQuery",
}
_ROOT_SEGMENTS = 5  # A path begins with the five segments of projects/P/databases/D/documents.
# Query parameters that every Google API accepts. These are ignored, as is any parameter that begins with "$".
_SYSTEM_PARAMETERS = {"access_token", "alt", "fields", "key", "prettyPrint", "quotaUser"}
_BOOLEAN_PARAMETERS = {
    "exists",
    "showMissing",
    "show_missing",
    "analyze",
    "showDeleted",
    "show_deleted",
    "returnPartialSuccess",
}
_REPEATED_PARAMETERS = {"fieldPaths", "field_paths", "requestTags", "request_tags"}


@dataclass(frozen=True, slots=True)
class Binding:
    rpc: str
    fields: dict[str, Any]
    """The request fields that the URL's path supplies, in their JSON form."""
    body_field: str | None = None
    """The request field that the HTTP body fills, or None if the body is the whole request."""


def bind(method: str, raw_path: bytes) -> Binding:
    """Return the RPC that an HTTP method and path call.

    `raw_path` is still percent-encoded, so an encoded colon is part of an id and never begins a verb like `:commit`.
    """
    path = raw_path.split(b"/", 2)[-1]  # Drop the path's first segment, which is the API's version, such as `v1`.
    resource, _, verb = path.rpartition(b":")
    if method == "POST" and verb in _PARENT_VERBS:
        return Binding(_PARENT_VERBS[verb], {"parent": "/".join(_segments(resource))})
    if method == "POST" and verb in _DATABASE_VERBS and resource.count(b"/") < _ROOT_SEGMENTS:
        return Binding(_DATABASE_VERBS[verb], {"database": "/".join(_segments(resource)[:-1])})

    if method == "POST" and verb in (b"listen", b"write") and resource.count(b"/") < _ROOT_SEGMENTS:
        raise RpcError(Code.UNIMPLEMENTED, f"{verb.decode().title()} needs gRPC or WebChannel, and not REST.")

    segments = _segments(path)
    name = "/".join(segments)
    depth = len(segments) - _ROOT_SEGMENTS
    if depth % 2:
        collection = {"parent": "/".join(segments[:-1]), "collectionId": segments[-1]}
        if method == "GET":
            return Binding("ListDocuments", collection)
        if method == "POST":
            return Binding("CreateDocument", collection, "document")
    elif depth:
        if method == "GET":
            return Binding("GetDocument", {"name": name})
        if method == "PATCH":
            return Binding("UpdateDocument", {"document": {"name": name}}, "document")
        if method == "DELETE":
            return Binding("DeleteDocument", {"name": name})
    kind = "a collection" if depth % 2 else "a document" if depth else "a database"
    raise RpcError(Code.INVALID_ARGUMENT, f"{method} does not apply to {kind}: {name}")


def query_fields(parameters: list[tuple[str, str]]) -> dict[str, Any]:
    """Convert query parameters such as `mask.fieldPaths=a` into request fields, in their nested JSON form."""
    fields: dict[str, Any] = {}
    for name, value in parameters:
        if name in _SYSTEM_PARAMETERS or name.startswith("$"):
            continue
        *parents, leaf = name.split(".")
        target = fields
        for parent in parents:
            target = target.setdefault(parent, {})
            if not isinstance(target, dict):
                raise RpcError(Code.INVALID_ARGUMENT, f"The query parameter {name} conflicts with another.")
        if leaf in _REPEATED_PARAMETERS and isinstance(target.setdefault(leaf, []), list):
            target[leaf].append(value)
        elif leaf in target:
            raise RpcError(Code.INVALID_ARGUMENT, f"The query parameter {name} is given twice.")
        elif leaf in ("updateMask", "update_mask"):
            # The JSON form of a field mask is in camel case, but some clients send the protobuf names.
            target[leaf] = re.sub("_([a-z])", lambda match: match[1].upper(), value)
        elif leaf in _BOOLEAN_PARAMETERS:
            target[leaf] = {"true": True, "false": False}.get(value.lower(), value)
        else:
            target[leaf] = value
    return fields


def _segments(path: bytes) -> list[str]:
    try:
        segments = [unquote(segment, errors="strict") for segment in path.split(b"/")]
    except UnicodeDecodeError:
        raise RpcError(Code.INVALID_ARGUMENT, "The URL's path is not UTF-8.") from None
    if any("/" in segment for segment in segments):
        raise RpcError(Code.INVALID_ARGUMENT, 'An id in the URL contains "/".')
    if segments[_ROOT_SEGMENTS - 1 : _ROOT_SEGMENTS] != ["documents"]:
        raise RpcError(Code.NOT_FOUND, f"No such method or resource: {'/'.join(segments)}")
    return segments
