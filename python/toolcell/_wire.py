"""JSON-RPC lines."""

import json
import os
import sys
from binascii import b2a_base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ._errors import RequestError, SetupError, UnsendableError
from ._options import Json

PROTOCOL = 1
# How long a cancelled request may take to answer. A command gets SIGKILL after one second.
CANCEL_PATIENCE_S = 5.0

# The server cannot tell the id of a line beyond its parser's bounds, so the request would never
# be answered. They are checked here instead.
_MAX_BYTES = 64 << 20
_MAX_DEPTH = 120


@dataclass(frozen=True)
class Binary:
    """A param that is sent as Base64."""

    data: bytes


def encode(**message: object) -> bytes:
    # Base64 needs no escapes, and the JSON encoder would take longer over it than all else.
    binary: list[bytes] = []
    if isinstance(params := message.pop("params", None), Mapping):
        message["params"] = {name: it for name, it in params.items() if not isinstance(it, Binary)}
        for name, value in params.items():
            if isinstance(value, Binary):
                binary += [f',"{name}":"'.encode(), b2a_base64(value.data, newline=False), b'"']
    try:
        plain = _plain({"jsonrpc": "2.0", **message}, depth=0)
        line = json.dumps(plain, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise UnsendableError("invalid_params", f"cannot be sent as JSON: {error}") from None
    if len(line) + sum(map(len, binary)) >= _MAX_BYTES:
        raise UnsendableError("message_too_large", "a request must be smaller than 64 MiB")
    # The first newline ends whatever an interrupted write has left unfinished.
    return b"".join([b"\n", line[:-2], *binary, line[-2:], b"\n"])


def _plain(value: object, depth: int) -> object:
    if isinstance(value, str | bytes | None):
        return value
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError("a number is too large")
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [_plain(item, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def cancellation(request_id: int) -> bytes:
    return encode(method="$/cancelRequest", params={"id": request_id})


def undoing(method: str, reply: Json) -> bytes:
    """What to send after a reply that nobody wants: a cell must not stay open with no owner."""
    if method == "cell/open" and "result" in reply:
        return encode(method="cell/close", params={"cell_id": reply["result"]["cell_id"]})
    return b""


def addressee(message: Json) -> int:
    """The id of the client's request that a message belongs to, or 0, which none has."""
    if "method" not in message:
        return int(message["id"] or 0)
    return int(message["params"]["id"]) if message["method"] == "tool/output" else 0


def result_of(reply: Json) -> Json:
    if "error" not in reply:
        result: Json = reply["result"]
        return result
    data = reply["error"].get("data") or {}
    kind = data.get("kind", "internal")
    error = SetupError if kind in ("setup_failed", "port_unavailable") else RequestError
    raise error(kind, reply["error"]["message"], data)


def check_protocol(info: Json) -> None:
    if info.get("protocol") != PROTOCOL:
        message = f"the server speaks protocol {info.get('protocol')}, and this client {PROTOCOL}"
        raise SetupError("protocol_mismatch", message, info)
