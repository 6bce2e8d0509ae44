"""Runs the workspace's sqllogictest files on a server. It knows all their records but `system`."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import requests

from interop.harness.cli import PATIENCE_SECONDS
from interop.harness.environment import WORKSPACE
from interop.harness.served import Served

FOLDER = WORKSPACE / "crates/cli/tests/sql"

_CELL = re.compile(r'(?:"((?:[^"]|"")*)"|([^,\n]*))([,\n])')


@dataclass
class _Answer:
    rows: list[list[str]] = field(default_factory=list)
    count: int = 0
    error: str | None = None


def _nested(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_nested(field)}" for name, field in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_nested, value)) + "]"
    return "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _shown(cell: str) -> str:
    """As the table format has it, where CSV has JSON or an instant in UTC."""
    if cell.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return _nested(json.loads(cell, parse_float=str))
    return re.sub(r"^(\d{4}-\d\d-\d\d)T([\d:.]+)Z?$", r"\1 \2", cell)


def _rows(csv: str) -> list[list[str]]:
    """Python's own reader cannot tell a NULL from an empty text."""
    rows: list[list[str]] = [[]]
    for cell in _CELL.finditer(csv):
        quoted, bare, end = cell.groups()
        value = (bare or "NULL") if quoted is None else (quoted.replace('""', '"') or "(empty)")
        rows[-1].append(_shown(value).replace("\n", "\\n"))
        if end == "\n":
            rows.append([])
    return rows[1:-1]


class _Session:
    def __init__(self, server: Served, token: str, stack: contextlib.ExitStack) -> None:
        self.url, self.headers = f"{server.url}/api/v1", {"Authorization": f"Bearer {token}"}
        held = requests.post(
            f"{self.url}/sessions", headers=self.headers, stream=True, timeout=PATIENCE_SECONDS
        )
        # Dropping the iterator would close the response, and so end the session.
        self.lines = stack.enter_context(held).iter_lines(chunk_size=None)
        self.headers |= {"Vatn-Session": json.loads(next(self.lines))["session"], "Accept": "text/csv"}

    def run(self, sql: str) -> _Answer:
        answer = requests.post(
            f"{self.url}/sql", json={"sql": sql}, headers=self.headers, timeout=PATIENCE_SECONDS
        )
        if not answer.ok:
            error = answer.json()["error"]
            causes, hint = [f"  cause: {cause}" for cause in error["causes"]], error["hint"]
            lines = [error["message"], *causes, error["excerpt"], hint and f"  hint: {hint}"]
            return _Answer(error="\n".join(filter(None, lines)))
        rows = _rows(answer.content.decode())
        return _Answer(rows, json.loads(answer.headers["Vatn-Result"]).get("rows_affected") or len(rows))


def _records(file: Path) -> Iterator[tuple[str, list[str], str, list[str]]]:
    """The connection of each, the words of its first line, its SQL and its expected lines."""
    for block in re.split(r"\n\n+", file.read_text(encoding="utf-8")):
        lines, connection = [line for line in block.splitlines() if not line.startswith("#")], ""
        if lines and lines[0].startswith("connection "):
            connection = lines.pop(0).split()[1]
        if lines and lines[0].startswith("include "):
            yield from _records(file.parent / lines[0].split()[1])
        elif lines:
            sql, _, expected = "\n".join(lines[1:]).partition("\n----")
            yield connection, lines[0].split(), sql, expected.splitlines()[1:]


def _is_right(words: list[str], expected: list[str], answer: _Answer) -> bool:
    if words[1] == "error" or answer.error is not None:
        return words[1] == "error" and bool(answer.error and re.search(" ".join(words[2:]), answer.error))
    if words[0] == "statement":
        return words[1] == "ok" or answer.count == int(words[2])
    rows = sorted(answer.rows) if "rowsort" in words else answer.rows
    got, right = (
        "\n".join(" ".join(line.split()) for line in lines) for lines in (map(" ".join, rows), expected)
    )
    return bool(re.fullmatch(".*".join(map(re.escape, right.split("<slt:ignore>"))), got))


def failures(server: Served, file: Path, settings: str) -> list[str]:
    """Runs every record, in sessions that begin with `settings`."""
    found, values, substitutes = [], dict[str, str](), False
    with contextlib.ExitStack() as stack:

        def session(token: str) -> _Session:
            new = _Session(server, token, stack)
            assert new.run(settings).error is None
            return new

        sessions: dict[str, _Session] = {}
        for connection, words, written, expected in _records(file):
            sql = re.sub(r"\$\{(\w+)}", lambda name: values[name[1]], written) if substitutes else written
            if words[0] == "control":
                substitutes = words[1:] == ["substitution", "on"]
            elif sql.startswith("\\user "):
                sessions[connection] = session(server.token_for(sql.removeprefix("\\user ")))
            else:
                assert words[0] in {"statement", "query", "let"}, f"{file} has a `{words[0]}` record"
                sessions[connection] = sessions.get(connection) or session(server.token)
                answer = sessions[connection].run(sql)
                if words[0] == "let" and answer.error is None:
                    values.update(zip("".join(words[1:]).split(","), answer.rows[0], strict=True))
                elif not _is_right(words, expected, answer):
                    found.append(f"{' '.join(words)}\n{sql}\nexpected {expected}\ngot {answer}")
    return found
