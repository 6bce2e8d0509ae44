"""Calls a user's function for batches of rows, in the form that script/python_values.rs describes.

Standard output is a socket. Its first line defines the function, and each later one is a batch.
Each gets one answer.
"""

import ast
import base64
import json
import keyword
import math
import numbers
import os
import traceback
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

Shape = dict[str, Any]
Convert = Callable[[Any], Any]

BODY = "<body>"
PARSERS: dict[str, Convert] = {
    "bool": lambda text: text == "true",
    "int": int,
    "float": float,
    "decimal": Decimal,
    "str": str,
    "bytes": base64.b64decode,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
}


class MismatchError(Exception):
    """A name or a value that does not fit what was declared."""


def read(shape: Shape, value: Any) -> Any:
    kind, parts = shape["kind"], shape["parts"]
    if value is None:
        return None
    if kind == "list":
        return [read(parts[0][1], item) for item in value]
    if kind == "map":
        return {read(parts[0][1], key): read(parts[1][1], item) for key, item in value}
    if kind == "struct":
        return {name: read(part, item) for (name, part), item in zip(parts, value, strict=True)}
    return PARSERS[kind](value)


def flat(kind: str, value: Any) -> str | None:
    """A value's text, or None if it is of another kind."""
    if isinstance(value, bool):
        return str(value).lower() if kind == "bool" else None
    if kind in ("int", "decimal") and isinstance(value, numbers.Integral):
        return str(int(value))
    if kind == "float" and isinstance(value, numbers.Real | Decimal):
        number = float(value)
        return repr(number) if math.isfinite(number) else str(Decimal(number))
    if kind == "decimal" and isinstance(value, float | Decimal):
        return format(Decimal(str(value)), "f")
    if kind == "bytes":
        return base64.b64encode(value).decode() if isinstance(value, bytes | bytearray) else None
    if isinstance(value, str):
        return value.encode().decode() if kind in ("str", "decimal", "date", "time", "datetime") else None
    for own, cls in (("datetime", datetime), ("date", date), ("time", time)):
        if isinstance(value, cls):
            return str(value) if kind == own else None
    return None


def fields(shape: Shape, value: Mapping[Any, Any]) -> list[Any]:
    given = {str(name).lower(): item for name, item in value.items()}
    cells = [written(part, given.pop(name.lower(), None)) for name, part in shape["parts"]]
    if given:
        raise MismatchError(f"{shape['name']} has no place for the field {next(iter(given))}")
    return cells


def written(shape: Shape, value: Any) -> Any:
    kind, parts = shape["kind"], shape["parts"]
    # NumPy's numbers and arrays.
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None:
        return None
    if kind == "list" and isinstance(value, list | tuple):
        return [written(parts[0][1], item) for item in value]
    if kind == "struct" and isinstance(value, Mapping):
        return fields(shape, value)
    if kind == "map" and isinstance(value, Mapping):
        if None in value:
            raise MismatchError("a map's key cannot be NULL")
        return [[written(parts[0][1], key), written(parts[1][1], item)] for key, item in value.items()]
    if (text := flat(kind, value)) is None:
        raise MismatchError(f"a Python {type(value).__name__} cannot be a value of {shape['name']}")
    return text


def compiled(names: list[str], body: str) -> Any:
    """The body goes in as a tree, since indenting it would change its strings and its lines' numbers."""
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise MismatchError(f'"{name}" cannot be a name in Python')
    module: Any = ast.parse(f"def function({', '.join(names)}): pass")
    module.body[0].body = ast.parse(body, BODY).body or module.body[0].body
    scope: dict[str, Any] = {"__name__": "function"}
    exec(compile(module, BODY, "exec"), scope)
    return scope["function"]


def told(error: BaseException) -> str:
    if isinstance(error, MismatchError):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename == BODY:
        return f"{type(error).__name__}: {error.msg}, at line {error.lineno}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == BODY]
    return f"{type(error).__name__}: {error}"[:1000] + (f", at line {lines[-1]}" if lines else "")


def main() -> None:
    questions, answers = os.fdopen(os.dup(1), "rb"), os.fdopen(os.dup(1), "wb")
    for output in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    definition, function = None, None
    for line in questions:
        answer: dict[str, Any] = {"values": []}
        try:
            if definition is None or function is None:
                definition = json.loads(line)
                function = compiled([name for name, _ in definition["parameters"]], definition["body"])
            else:
                rows, columns = json.loads(line)
                given = list(zip(definition["parameters"], columns, strict=True))
                for row in range(rows):
                    value = function(*(read(shape, column[row]) for (_, shape), column in given))
                    answer["values"].append(written(definition["returns"], value))
        except (Exception, SystemExit) as error:
            answer = {"error": told(error).encode(errors="replace").decode()}
        answers.write(json.dumps(answer).encode() + b"\n")
        answers.flush()


main()
