"""Decodes a request's tokens into the HTTP headers that they stand for.

A token has one of three fates. It becomes a header, and the handlers treat it as they treat that header. Or it is
listed as harmless, because no reply depends on it. Any other token has its request refused, since ignoring a token
could give a wrong answer.
"""

from starfire.api.cosmos.rntbd.wire import MOST_TOKENS, REQUEST_START, MalformedFrame, TokenType, value_span

# These request fields ("tokens" in RNTBD) have no HTTP header. The colon keeps their names apart from every header's.
RID, PAYLOAD, REQUEST_ID, MATCH, REPLICA, UNSUPPORTED = ":rid", ":payload", ":id", ":match", ":replica", ":unsupported"
SESSION_TOKEN, CONTAINER_RID = "x-ms-session-token", "x-ms-documentdb-collection-rid"

_STRINGS = {
    0x01: "authorization",
    0x05: SESSION_TOKEN,
    0x06: "x-ms-continuation",
    0x08: MATCH,
    0x09: "x-ms-documentdb-pre-trigger-include",
    0x0A: "x-ms-documentdb-post-trigger-include",
    0x13: REPLICA,
    0x15: ":dbs",
    0x16: ":colls",
    0x17: ":docs",
    0x19: ":users",
    0x1A: ":permissions",
    0x1B: ":sprocs",
    0x1C: ":udfs",
    0x1D: ":triggers",
    0x20: ":conflicts",
    0x2B: "x-ms-documentdb-partitionkey",
    0x2C: "x-ms-documentdb-partitionkeyrangeid",
    0x35: CONTAINER_RID,
    0x3F: "a-im",
    0x47: "if-modified-since",
    0x9D: "x-ms-cosmos-intended-collection-rid",
    0xB2: "x-ms-cosmos-changefeed-wire-format-version",
    0xFF: "x-ms-cosmos-supported-query-features",
}
_SMALL_STRINGS = {0x03: "x-ms-date", 0x28: "x-ms-version"}
_RARE_TEXT: dict[tuple[int, int], str] = {
    (0x00, TokenType.BYTES): RID,
    # The SDKs send the bounds of a feed range as hexadecimal text, although the type is bytes.
    (0x62, TokenType.BYTES): "x-ms-start-epk",
    (0x63, TokenType.BYTES): "x-ms-end-epk",
    (0x100, TokenType.SMALL_STRING): "x-ms-cosmos-query-version",
}
_NUMBERS = {
    0x04: "x-ms-max-item-count",
    0x14: "x-ms-documentdb-expiry-seconds",
    0x43: "x-ms-documentdb-responsecontinuationtokenlimitinkb",
}
_FLAGS = {
    0x02: PAYLOAD,
    0x1E: "x-ms-documentdb-query-enable-scan",
    0x27: "x-ms-documentdb-query-enable-low-precision-order-by",
    0x3E: "x-ms-documentdb-script-enable-logging",
    0x40: "x-ms-documentdb-populatequotainfo",
    0x42: "x-ms-documentdb-populatequerymetrics",
    0x44: "x-ms-documentdb-populatepartitionstatistics",
    0x54: "x-ms-documentdb-force-query-scan",
    0x73: "x-ms-cosmos-batch-atomic",
    0x74: "x-ms-cosmos-batch-continue-on-error",
    0x75: "x-ms-cosmos-batch-ordered",
    0x87: "x-ms-cosmos-is-client-encrypted",
    0xA9: "x-ms-cosmos-populateindexmetrics",
    0xC2: "x-ms-cosmos-populateindexmetrics-v2",
    0xC8: "x-ms-cosmos-query-optimisticdirectexecute",
    0xDA: "x-ms-cosmos-populatequeryadvice",
}
_FORMATS = ("JsonText", "CosmosBinary", "HybridRow")
_CHOICES: dict[int, tuple[str, dict[int, str]]] = {
    0x07: ("x-ms-indexing-directive", {0: "Default", 1: "Include", 2: "Exclude"}),
    0x10: (
        "x-ms-consistency-level",
        {0: "Strong", 1: "BoundedStaleness", 2: "Session", 3: "Eventual", 4: "ConsistentPrefix"},
    ),
    0x64: ("x-ms-read-key-type", {2: "EffectivePartitionKey", 3: "EffectivePartitionKeyRange"}),
    0x65: ("x-ms-documentdb-content-serialization-format", dict(enumerate(_FORMATS))),
    0x82: ("prefer", {0: "return=representation", 1: "return=minimal"}),
    0xBF: ("x-ms-cosmos-priority-level", {1: "High", 2: "Low"}),
    0xC4: (
        "x-ms-cosmos-supported-serialization-formats",
        {bits: ",".join(name for bit, name in enumerate(_FORMATS) if bits >> bit & 1) for bits in range(1, 8)},
    ),
    0xDB: ("x-ms-cosmos-throughput-bucket", {bucket: str(bucket) for bucket in range(256)}),
    0xFE: (
        "x-ms-cosmos-read-consistency-strategy",
        {1: "Eventual", 2: "Session", 3: "LatestCommitted", 4: "GlobalStrong"},
    ),
}
_HARMLESS = {
    # These request fields ("tokens" in RNTBD) are ignored, since they only ask for tracing or describe the client.
    0x1F: "EmitVerboseTracesInQuery",
    0x26: "ProfileRequest",
    0x49: "RemainingTimeInMsOnClientRequest",
    0x4A: "ClientRetryAttemptCount",
    0x67: "IsUserRequest",
    0xA2: "SDKSupportedCapabilities",
    0xB0: "CorrelatedActivityId",
    0xCC: "TraceParent",
    0xCD: "TraceState",
    0xCE: "GlobalDatabaseAccountName",
    0xDC: "WorkloadId, as the Java SDK numbers it",
    0xE7: "WorkloadId",
    0xE8: "RegionalDatabaseAccountName",
    0xF6: "UserAgent",
    0x101: "SupportedSerializationFeatures, which apply only to binary replies",
    # These request fields concern replication, and are ignored: there is one region, and every read sees every
    # acknowledged write.
    0x4B: "TargetLsn",
    0x4C: "TargetGlobalCommittedLsn",
    0x66: "AllowTentativeWrites",
    0xE5: "ReadGlobalCommittedData",
    0xEA: "AllowBarrierRequestWhenRWStatusRevoked",
    0xEF: "ShouldProcessOnlyInHubRegion",
    0xF1: "IsStrongConsistencyStoreClient",
}

_REQUEST_ID = 0x4D

# `decode` is a large part of a point read's cost. It handles the common tokens, whose ids fit in one byte, with lookups
# of plain integers.
_STRING_NAMES = [_STRINGS.get(token_id) for token_id in range(256)]
_ONE_BYTE = _CHOICES | {token_id: (name, {0: "false", 1: "true"}) for token_id, name in _FLAGS.items()}
_BYTE, _ULONG, _SMALL_STRING, _STRING = map(
    int, (TokenType.BYTE, TokenType.ULONG, TokenType.SMALL_STRING, TokenType.STRING)
)


def decode(head: bytes) -> dict[str, str]:
    """Return the tokens in a request's head as HTTP headers. Values are decoded as Latin-1, as in HTTP.

    If a token is not supported, its id is returned in the header UNSUPPORTED.
    """
    text, at, end = head.decode("latin-1"), REQUEST_START.size, len(head)
    headers: dict[str, str] = {}
    try:
        for _ in range(MOST_TOKENS):
            if at >= end:
                break
            kind, low, is_low = head[at + 2], head[at], not head[at + 1]
            if kind == _STRING and is_low and (name := _STRING_NAMES[low]):
                start = at + 5
                at = start + head[at + 3] + head[at + 4] * 256
                headers[name] = text[start:at]
            elif kind == _ULONG and is_low and low in _HARMLESS:
                at += 7
            elif kind == _SMALL_STRING and is_low and low in _SMALL_STRINGS:
                start = at + 4
                at = start + head[at + 3]
                headers[_SMALL_STRINGS[low]] = text[start:at]
            elif kind == _ULONG and is_low and low == _REQUEST_ID:
                headers[REQUEST_ID] = text[at + 3 : (at := at + 7)]
            elif kind == _BYTE and is_low and low in _ONE_BYTE and head[at + 3] in _ONE_BYTE[low][1]:
                name, values = _ONE_BYTE[low]
                headers[name] = values[head[at + 3]]
                at += 4
            else:
                at = _decode_other(head, at, headers)
    except IndexError:
        raise MalformedFrame("A token is cut short.") from None
    if at != end:
        raise MalformedFrame("The tokens are too many, or the last is cut short.")
    if REQUEST_ID not in headers or PAYLOAD not in headers:
        raise MalformedFrame("A request needs the tokens TransportRequestID and PayloadPresent.")
    return headers


def _decode_other(head: bytes, at: int, headers: dict[str, str]) -> int:
    """Decode the token at `at` into `headers`, and return its end."""
    start, end = value_span(head, at)
    token_id = head[at] | head[at + 1] << 8
    if token_id in _NUMBERS and head[at + 2] == TokenType.ULONG:
        headers[_NUMBERS[token_id]] = str(int.from_bytes(head[start:end], "little", signed=True))
    elif (name := _RARE_TEXT.get((token_id, head[at + 2]))) is not None:
        headers[name] = head[start:end].decode("latin-1")
    elif token_id not in _HARMLESS:
        headers[UNSUPPORTED] = f"0x{token_id:04X}"
    return end
