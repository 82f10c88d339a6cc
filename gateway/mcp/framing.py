"""Converting between lines of bytes and JSON-RPC messages, one message to a line. No I/O happens here."""

import json
import re
from contextlib import suppress
from typing import Any, Literal

import msgspec
from mcp import types

from shared.base import limits
from shared.base.lines import TooLong


class RejectedLine(Exception):
    """A line is not a valid message. `reply` tells the client why."""

    def __init__(self, code: int, message: str, line: bytes) -> None:
        error = types.ErrorData(code=code, message=message)
        self.reply = types.JSONRPCError(jsonrpc="2.0", id=_request_id(line), error=error)


class _Frame(msgspec.Struct):
    jsonrpc: Literal["2.0"]
    id: int | str | msgspec.UnsetType | None = msgspec.UNSET
    method: str | None = None
    params: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


_decode_frame = msgspec.json.Decoder(_Frame).decode
_TOO_DEEP = f"The message is nested more than {limits.REQUEST_DEPTH} deep."
# These patterns find the id in a line that cannot be parsed whole. Some clients put the id before the parameters, and
# some after them.
_ID = rb'\s*"id"\s*:\s*(0|-?[1-9]\d{0,17}|"[ !#-\[\]-~]*")\s*'
_MEMBER = rb'\s*"\w+"\s*:\s*"[\w./]*"\s*'
_LEADING_ID = re.compile(rb"\s*\{(?:%s,){0,2}%s," % (_MEMBER, _ID))
_TRAILING_ID = re.compile(rb",%s(?:,%s){0,2}\}\s*\Z" % (_ID, _MEMBER))
_TAIL_BYTES = 256
_NOT_JSON_RPC = "The line is not a JSON-RPC 2.0 message."


def decode(line: bytes | TooLong) -> types.JSONRPCMessage:
    if isinstance(line, TooLong):
        raise RejectedLine(
            types.INVALID_REQUEST,
            f"The line is longer than {limits.REQUEST_BYTES // limits.MIB} MiB.",
            b"\0".join(line),
        )
    try:
        frame = _decode_frame(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise RejectedLine(types.PARSE_ERROR, "The line is not valid UTF-8.", line) from None
    except msgspec.ValidationError:
        raise RejectedLine(types.INVALID_REQUEST, _NOT_JSON_RPC, line) from None
    except msgspec.DecodeError:
        raise RejectedLine(types.PARSE_ERROR, "The line is not valid JSON.", line) from None
    except RecursionError:
        raise RejectedLine(types.INVALID_REQUEST, _TOO_DEEP, line) from None
    # Counting brackets is cheap, and spares most messages the walk.
    opening_brackets = line.count(b"{") + line.count(b"[")
    if opening_brackets > limits.REQUEST_DEPTH and _is_too_deep(frame):
        raise RejectedLine(types.INVALID_REQUEST, _TOO_DEEP, line)
    match frame:
        case _Frame(id=int() | str() as request_id, method=str() as method):
            return types.JSONRPCRequest(jsonrpc="2.0", id=request_id, method=method, params=frame.params)
        case _Frame(method=str() as method) if frame.id is msgspec.UNSET or method.startswith("notifications/"):
            return types.JSONRPCNotification(jsonrpc="2.0", method=method, params=frame.params)
        case _Frame(id=int() | str() as request_id, method=None, result=dict() as result):
            return types.JSONRPCResponse(jsonrpc="2.0", id=request_id, result=result)
        case _Frame(
            id=int() | str() | None as request_id, method=None, error={"code": int(code), "message": str(text)}
        ):
            return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=types.ErrorData(code=code, message=text))
    raise RejectedLine(types.INVALID_REQUEST, _NOT_JSON_RPC, line)


def encode(message: types.JSONRPCMessage) -> bytes:
    if isinstance(message, types.JSONRPCResponse):
        return msgspec.json.encode({"jsonrpc": "2.0", "id": message.id, "result": message.result}) + b"\n"
    # The SDK puts an unknown method's name in `data`, and the client's text should not be echoed back.
    is_unknown_method = isinstance(message, types.JSONRPCError) and message.error.code == types.METHOD_NOT_FOUND
    excluded = {"error": {"data"}} if is_unknown_method else None
    return message.model_dump_json(by_alias=True, exclude_unset=True, exclude=excluded).encode() + b"\n"


def _is_too_deep(frame: _Frame) -> bool:
    level: list[Any] = [frame.params, frame.result, frame.error]
    for _ in range(limits.REQUEST_DEPTH - 1):
        children: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                children += value.values()
            elif isinstance(value, list):
                children += value
        level = children
    return any(isinstance(value, dict | list) for value in level)


def _request_id(line: bytes) -> int | str | None:
    """Return the id of a rejected request if a lenient search finds it, so that its sender is not left waiting."""
    with suppress(ValueError, RecursionError):
        match json.loads(line.decode(errors="replace")):
            case {"id": int() | str() as request_id, "method": _} if not isinstance(request_id, bool):
                msgspec.json.encode(request_id)  # This raises for an id that a reply could not carry.
                return request_id
        return None
    id_match = _LEADING_ID.match(line) or _TRAILING_ID.search(line[-_TAIL_BYTES:])
    return json.loads(id_match[1]) if id_match else None
