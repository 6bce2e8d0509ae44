"""A client of `vatn serve`: results stream in as Arrow, pandas or Polars, and frames go to tables.

with vatn.connect("http://127.0.0.1:8181", token) as conn:
    frame = conn.sql("SELECT * FROM demo.orders WHERE city_id = ?", [3]).to_pandas()
    conn.write("demo.city_3", frame, mode="overwrite")
"""

from vatn._connection import Connection, connect
from vatn._errors import (
    AlreadyExistsError,
    AuthenticationError,
    CancelledError,
    CommitUnknownError,
    ConflictError,
    DataError,
    Error,
    InvalidError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    ServerWarning,
    SqlSyntaxError,
    TransportError,
    UnavailableError,
    UnsupportedError,
    UsageError,
)
from vatn._push import Receipt
from vatn._result import Result
from vatn._run import Run, current_run
from vatn._values import Parameter

__all__ = [
    "AlreadyExistsError",
    "AuthenticationError",
    "CancelledError",
    "CommitUnknownError",
    "ConflictError",
    "Connection",
    "DataError",
    "Error",
    "InvalidError",
    "LimitError",
    "NotFoundError",
    "Parameter",
    "PermissionDeniedError",
    "Receipt",
    "Result",
    "Run",
    "ServerWarning",
    "SqlSyntaxError",
    "TransportError",
    "UnavailableError",
    "UnsupportedError",
    "UsageError",
    "connect",
    "current_run",
]
