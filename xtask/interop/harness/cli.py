"""Runs the vatn binary as a user would."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from interop.harness import environment

Row = dict[str, Any]

# Only there to end a hang.
PATIENCE_SECONDS = 600

_END = "end_of_statement"


class VatnError(Exception):
    def __init__(self, doing: str, status: int, stderr: str) -> None:
        super().__init__(f"vatn exited with {status} in: {doing[:2000]}\n{stderr[-4000:]}")
        self.status = status
        self.stderr = stderr


def text(value: object) -> str:
    """A SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"


def with_options(options: Mapping[str, object]) -> str:
    return f"WITH ({', '.join(f'{text(name)} = {text(value)}' for name, value in options.items())})"


def script(statements: Sequence[str]) -> str:
    """Follows each statement with a query that marks where its rows end."""
    return "".join(f"{statement};\nSELECT 1 AS {_END};\n" for statement in statements)


def results(jsonl: str) -> list[list[Row]]:
    """The rows of each statement of a `script` that ran to its end. Numbers keep all their digits."""
    finished: list[list[Row]] = []
    rows: list[Row] = []
    for line in filter(None, jsonl.split("\n")):
        row = json.loads(line, parse_float=Decimal)
        if _END in row:
            finished.append(rows)
            rows = []
        else:
            rows.append(row)
    return finished


@dataclass(frozen=True)
class Lake:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    # In place of the one under test.
    binary: Path | None = None

    def with_variables(self, **variables: str) -> "Lake":
        return replace(self, variables={**self.variables, **variables})

    def command(self, *args: str | Path) -> list[str]:
        return [str(word) for word in (self.binary or environment.binary(), "--lake", self.folder, *args)]

    def start(self, *args: str | Path) -> subprocess.Popen[str]:
        return subprocess.Popen(
            self.command(*args),
            env={**os.environ, **self.variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(
        self, *args: str | Path, stdin: str = "", timeout: float = PATIENCE_SECONDS
    ) -> subprocess.CompletedProcess[str]:
        with self.start(*args) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def sql(self, *statements: str) -> list[list[Row]]:
        """Runs the statements in one process, and returns the rows of each."""
        done = self.run("sql", "--format", "jsonl", stdin=script(statements))
        finished = results(done.stdout)
        if done.returncode != 0:
            raise VatnError(statements[min(len(finished), len(statements) - 1)], done.returncode, done.stderr)
        assert len(finished) == len(statements), done.stdout
        return finished

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in self.sql(statement)[0]]

    def load(self, file: str | Path, table: str, *options: str) -> None:
        done = self.run("load", file, "--table", table, *options)
        if done.returncode != 0:
            raise VatnError(f"load {file}", done.returncode, done.stderr)
