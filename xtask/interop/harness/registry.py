"""A stand-in for a schema registry: the one request of Confluent's API that a reader makes."""

import base64
import contextlib
import io
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import fastavro


class Registry(ThreadingHTTPServer):
    user, password = "reader", "open sesame"

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas: list[Any] = []
        self.is_away = False

    def encode(self, schema: Any, value: Any) -> bytes:
        """Registers the schema, and gives the value as a serializer would."""
        if schema not in self.schemas:
            self.schemas.append(schema)
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, value)
        return b"\0" + self.schemas.index(schema).to_bytes(4) + body.getvalue()

    def answer(self, path: str, authorization: str | None) -> tuple[int, dict[str, object]]:
        if self.is_away:
            return 500, {"error_code": 50001, "message": "Error in the backend data store"}
        if authorization != "Basic " + base64.b64encode(f"{self.user}:{self.password}".encode()).decode():
            return 401, {"error_code": 401, "message": "Unauthorized"}
        for number, schema in enumerate(self.schemas):
            if path == f"/schemas/ids/{number}":
                return 200, {"schema": json.dumps(schema)}
        return 404, {"error_code": 40403, "message": "Schema not found"}


class _Handler(BaseHTTPRequestHandler):
    server: Registry

    def do_GET(self) -> None:
        status, answer = self.server.answer(self.path, self.headers["Authorization"])
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextlib.contextmanager
def registry() -> Iterator[Registry]:
    with Registry() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
