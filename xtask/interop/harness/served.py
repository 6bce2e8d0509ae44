"""A `vatn serve` child, with every door on a free loopback port."""

import contextlib
import http.client
import json
import os
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from interop.harness.cli import PATIENCE_SECONDS, Lake, Row, VatnError

_DOORS = ("--listen", "--pg-listen", "--flight-listen")
_START_SECONDS = 120
_STOP_SECONDS = 60


@dataclass
class Served:
    lake: Lake
    process: subprocess.Popen[str]
    addresses: Mapping[str, str]
    log_file: Path
    # What `sql` trusts, if the server has TLS.
    ca_file: Path | None
    # The administrator's.
    token: str

    @property
    def url(self) -> str:
        return self.addresses["http"]

    @property
    def iceberg_url(self) -> str:
        return self.addresses["iceberg"]

    @property
    def flight_url(self) -> str:
        return self.addresses["flight"]

    @property
    def pg_port(self) -> int:
        return int(self.addresses["postgres"].rpartition(":")[2])

    def sql(self, sql: str, params: Sequence[object] = (), *, token: str | None = None) -> list[Row]:
        """The last statement's rows, with all their digits. A `VatnError` holds the HTTP status."""
        body = json.dumps({"sql": sql, "params": list(params)})
        rows: list[Row] = self._post(sql, "/api/v1/sql", body, {}, token)
        return rows

    def push(self, pipe: str, body: str, key: str | None = None) -> Row:
        """The receipt for rows pushed to a pipe, under an idempotency key if one is given."""
        headers = {"Idempotency-Key": key} if key else {}
        receipt: Row = self._post(f"a push to {pipe}", f"/api/v1/ingest/{pipe}", body, headers, None)
        return receipt

    def _post(self, doing: str, path: str, body: str, headers: Mapping[str, str], token: str | None) -> Any:
        address = urlsplit(self.url)
        connection = http.client.HTTPConnection(address.netloc, timeout=PATIENCE_SECONDS)
        if address.scheme == "https":
            trust = ssl.create_default_context(cafile=self.ca_file)
            connection = http.client.HTTPSConnection(address.netloc, timeout=PATIENCE_SECONDS, context=trust)
        with contextlib.closing(connection):
            signed = {**headers, "Authorization": f"Bearer {token or self.token}"}
            connection.request("POST", path, body.encode(), signed)
            response = connection.getresponse()
            answer = response.read().decode()
        if response.status != 200:
            raise VatnError(doing, response.status, answer)
        return json.loads(answer, parse_float=Decimal)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in self.sql(sql)]

    def token_for(self, user: str) -> str:
        return _token(self.lake, user)

    def log(self) -> str:
        return self.log_file.read_text(encoding="utf-8")

    def stop(self) -> int:
        """Asks the server to stop, and returns its exit status."""
        self.process.terminate()
        return self.process.wait(_STOP_SECONDS)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def _token(lake: Lake, user: str) -> str:
    done = lake.run("token", "create", user)
    if done.returncode != 0:
        raise VatnError(f"token create {user}", done.returncode, done.stderr)
    return done.stdout.strip()


def greeting(process: subprocess.Popen[str], log_file: Path) -> dict[str, str]:
    """The first word of each line that the server prints before it is ready, and the rest of that line."""
    timer = threading.Timer(_START_SECONDS, process.kill)
    timer.start()
    try:
        lines: dict[str, str] = {}
        for line in process.stdout or ():
            name, _, rest = line.rstrip().partition(" ")
            if name == "ready":
                return lines
            lines[name] = rest.strip()
    finally:
        timer.cancel()
    raise VatnError("serve", process.wait(), log_file.read_text(encoding="utf-8"))


@contextlib.contextmanager
def served(lake: Lake, *flags: str | Path, ca_file: Path | None = None) -> Iterator[Served]:
    """Serves the lake, in its variables, with these further flags."""
    words = [str(flag) for flag in flags]
    named = {word.partition("=")[0] for word in words}
    doors = [f"{door}=127.0.0.1:0" for door in _DOORS if door not in named]
    if ca_file is None and "--tls-cert" in words:
        ca_file = Path(words[words.index("--tls-cert") + 1])
    with (
        tempfile.NamedTemporaryFile("a", prefix="vatn-serve-") as log,
        subprocess.Popen(
            lake.command("serve", *doors, *words),
            env={**os.environ, **lake.variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            encoding="utf-8",
        ) as process,
    ):
        # Stops the server if this process dies without unwinding, as when a native library aborts.
        watchdog = subprocess.Popen(["sh", "-c", f"read _; kill {process.pid}"], stdin=subprocess.PIPE)
        try:
            printed = greeting(process, Path(log.name))
            token = printed.pop("token", None) or _token(lake, "admin")
            yield Served(lake, process, printed, Path(log.name), ca_file, token)
        finally:
            watchdog.kill()
            watchdog.communicate()
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
