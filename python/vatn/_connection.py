"""One session on a server."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self
from urllib.parse import quote, urlencode

from vatn._errors import Error, InvalidError, ServerWarning, TransportError, UsageError
from vatn._push import Receipt, request
from vatn._result import Result
from vatn._run import run_if_any
from vatn._transport import BROKEN, MAX_ERROR_BYTES, Answer, Transport
from vatn._values import Parameter, batches_of, check_storable, parameter, parquet

_ARROW = "application/vnd.apache.arrow.stream"


def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    ca_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> "Connection":
    """Opens a session. The first three default to `VATN_URL`, `VATN_TOKEN` and `VATN_CA_FILE`.

    `ca_file` holds the certificates to trust in place of the system's. `timeout` is how many seconds the
    server may stay silent; by default a query may take as long as the server allows.

    In a job, a session that is given no `url` starts in the job's time zone and namespace.
    """
    run = run_if_any() if url is None else None
    url = os.environ.get("VATN_URL") if url is None else url
    token = os.environ.get("VATN_TOKEN") if token is None else token
    if not url:
        raise UsageError("no server was named", hint="pass url, or set VATN_URL")
    if not token:
        raise UsageError("there is no token", hint="pass token, or set VATN_TOKEN")
    ca_file = ca_file or os.environ.get("VATN_CA_FILE") or None
    connection = Connection(Transport(url, token.strip(), ca_file, timeout))
    if run:
        connection.sql("SET TIME ZONE ?", [run.time_zone])
        connection.sql(f"USE {run.namespace}")
    return connection


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _several(names: str | Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else list(names or ())


class Connection:
    """`USE`, `SET`, temporary tables and transactions last until it closes, which rolls back.

    It runs one statement at a time. Give each thread or process a connection of its own.
    """

    user: str
    in_transaction: bool

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # The session lives for as long as this answer stays open, so it cannot outlive the process.
        self._held: Answer | None = transport.request("POST", "/api/v1/sessions", {})
        try:
            opened = json.loads(self._held.response.readline(MAX_ERROR_BYTES))
            self._session, self.user = opened["session"], opened["user"]
        except (*BROKEN, ValueError, KeyError, TypeError):
            self._held.close()
            raise self._not_vatn() from None
        self._path = f"/api/v1/sessions/{quote(self._session, safe='')}"
        self.in_transaction = False

    def _not_vatn(self) -> Error:
        return TransportError(f"{self._transport.url} did not answer as a vatn server does")

    def _post(
        self, path: str, headers: Mapping[str, str], body: Iterable[bytes]
    ) -> tuple[Answer, Mapping[str, Any]]:
        if self._held is None:
            raise UsageError("the connection is closed")
        answer = self._transport.request("POST", path, {**headers, "Vatn-Session": self._session}, body)
        try:
            summary = json.loads(answer.response.headers.get("Vatn-Result", ""))
        except ValueError:
            answer.close()
            raise self._not_vatn() from None
        self.in_transaction = summary["in_transaction"]
        for warning in summary.get("warnings", ()):
            warnings.warn(warning, ServerWarning, stacklevel=3)
        return answer, summary

    def sql(self, query: str, params: Sequence[Parameter] | None = None) -> Result:
        """Runs a statement, with `params` for its `?` or `$1`. Its changes are made before this returns."""
        if isinstance(params, str | bytes | Mapping):
            raise UsageError("params must be a list or tuple, with a value for each ? or $1")
        values = [parameter(value) for value in (() if params is None else params)]
        body = json.dumps({"sql": query, "params": values, "inline_errors": True}).encode()
        headers = {"Content-Type": "application/json", "Accept": _ARROW}
        return Result(*self._post("/api/v1/sql", headers, [body]))

    def call(self, endpoint: str, params: Mapping[str, Parameter] | None = None) -> Result:
        """Calls an endpoint, with its parameters by name. All its rows stream as a query's do."""
        params = params or {}
        named = ", ".join(f"{_quoted(name)} => ?" for name in params)
        return self.sql(f"CALL ENDPOINT {_quoted(endpoint)}({named})", list(params.values()))

    def write(
        self,
        table: str,
        frame: object,
        mode: Literal["append", "overwrite", "upsert"] = "append",
        *,
        key: str | Sequence[str] | None = None,
        partition_by: str | Sequence[str] | None = None,
    ) -> int:
        """Writes a frame in one commit, and returns how many rows it had. Columns match by name.

        `frame` is a pandas or Polars DataFrame, a dict of columns, a `Result`, or anything else that has
        `__arrow_c_stream__`. A missing table is made, with `key` as its primary key and `partition_by`,
        such as `days(ts)`, as its partitioning. An upsert replaces the rows that have the same key.
        """
        batches = frame.to_reader() if isinstance(frame, Result) else batches_of(frame)
        check_storable(batches.schema)
        query = [("table", table), ("mode", mode), ("format", "parquet"), ("name", "frame")]
        query += [("key", column) for column in _several(key)]
        query += [("partition_by", transform) for transform in _several(partition_by)]
        path = f"/api/v1/load?{urlencode(query, quote_via=quote)}"
        answer, summary = self._post(path, {"Content-Type": "application/octet-stream"}, parquet(batches))
        answer.close()
        return int(summary["rows_affected"])

    def push(
        self,
        pipe: str,
        rows: Iterable[Mapping[str, object]] | str | bytes,
        *,
        idempotency_key: str | None = None,
    ) -> Receipt:
        """Sends rows to a pipe that was created `FROM HTTP`, and returns once they are committed.

        `rows` is dicts, or text in a format that the pipe takes. With an `idempotency_key` the same call may
        be made again after any error, also on another server, and the rows land once.
        """
        if self._held is None:
            raise UsageError("the connection is closed")
        if self.in_transaction:
            raise UsageError("a push commits at once", hint="inside a transaction, use write()")
        headers, body = request(rows, idempotency_key)
        path = f"/api/v1/ingest/{quote(pipe, safe='')}"
        with contextlib.closing(self._transport.request("POST", path, headers, [body])) as answer:
            try:
                told = json.loads(answer.response.read(MAX_ERROR_BYTES))
                return Receipt(told["rows"], told["rejects"], told["duplicate"])
            except (*BROKEN, ValueError, KeyError, TypeError):
                raise self._not_vatn() from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Self]:
        """Commits all that the block does, in all tables, or nothing if it raises."""
        self.sql("BEGIN")
        try:
            yield self
            self.sql("COMMIT")
        except BaseException:
            try:
                self.sql("ROLLBACK")
            except InvalidError:
                pass  # A commit that failed has already ended the transaction.
            except Error:
                # Otherwise later statements could join a transaction that nobody will commit.
                self.close()
            self.in_transaction = False
            raise

    def cancel(self) -> None:
        """Cancels the running statement. This alone may be called from another thread."""
        self._transport.request("POST", f"{self._path}/cancel", {}).close()

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            self.in_transaction = False
            with contextlib.closing(held), contextlib.suppress(Error):
                self._transport.request("DELETE", self._path, {}).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<vatn.Connection {self.user} at {self._transport.url}{'' if self._held else ', closed'}>"
