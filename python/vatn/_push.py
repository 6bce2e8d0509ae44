"""Rows as the body of a push, and the server's answer to it."""

import datetime
import gzip
import json
import math
import re
import sys
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from vatn._errors import UsageError

# A smaller body takes no longer to send as it is.
GZIP_FROM_BYTES = 64 << 10


@dataclass(frozen=True)
class Receipt:
    """What became of pushed rows. If it is a `duplicate`, an earlier push with the same key did it all."""

    rows: int
    rejects: int
    duplicate: bool


def _json(value: object) -> str:
    """`json.dumps` cannot write a Decimal as a number with all its digits."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return "null"
    if numpy and isinstance(value, numpy.number | numpy.bool_):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return f'"{json.dumps(value)}"'
        case None | int() | float() | str():
            return json.dumps(value)
        case Decimal():
            return f"{value:f}" if value.is_finite() else f'"{value}"'
        case datetime.date() | datetime.time():
            return f'"{value.isoformat()}"'
        case uuid.UUID():
            return f'"{value}"'
        case Mapping():
            return (
                "{" + ",".join(f"{json.dumps(str(name))}:{_json(one)}" for name, one in value.items()) + "}"
            )
        case list() | tuple():
            return "[" + ",".join(map(_json, value)) + "]"
    raise UsageError(
        f"a {type(value).__name__} cannot be pushed",
        hint="use None, a bool, number, Decimal, str, date, datetime, time, UUID, or lists and dicts of them",
    )


def _line(row: object) -> str:
    if not isinstance(row, Mapping):
        raise UsageError(
            f"a row must be a dict, not a {type(row).__name__}",
            hint="pass a list of dicts, such as frame.to_dict('records') or frame.to_dicts()",
        )
    return _json(row) + "\n"


def request(
    rows: Iterable[Mapping[str, object]] | str | bytes, key: str | None
) -> tuple[dict[str, str], bytes]:
    """The headers and the body."""
    if isinstance(rows, bytes):
        headers, body = {"Content-Type": "application/octet-stream"}, rows
    else:
        media, text = (
            ("text/plain", rows)
            if isinstance(rows, str)
            else ("application/x-ndjson", "".join(map(_line, rows)))
        )
        headers, body = {"Content-Type": f"{media}; charset=utf-8"}, text.encode()
        if len(body) >= GZIP_FROM_BYTES:
            headers["Content-Encoding"], body = "gzip", gzip.compress(body, compresslevel=1)
    if key is not None:
        if not re.fullmatch(r"[ -~]{1,255}", key):
            raise UsageError("an idempotency key is 1 to 255 printable ASCII characters")
        # In quotes, so that spaces and quotes at its ends stay part of it.
        headers["Idempotency-Key"] = f'"{key}"'
    return headers, body
