"""A loopback HTTP proxy that makes a real server misbehave."""

import contextlib
import enum
import http.client
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Verdict(enum.Enum):
    FORWARD = enum.auto()
    SLOW_DOWN = enum.auto()
    INTERNAL_ERROR = enum.auto()
    DENY = enum.auto()
    HANG_UP = enum.auto()
    FORWARD_BUT_REPORT_AN_ERROR = enum.auto()


_ERRORS = {
    Verdict.SLOW_DOWN: (503, "SlowDown"),
    Verdict.INTERNAL_ERROR: (500, "InternalError"),
    Verdict.DENY: (403, "AccessDenied"),
    Verdict.FORWARD_BUT_REPORT_AN_ERROR: (500, "InternalError"),
}


@dataclass(frozen=True)
class Request:
    method: str
    target: str

    def uploads(self, part_of_name: str) -> bool:
        return self.method in ("PUT", "POST") and part_of_name in self.target


@contextlib.contextmanager
def proxy(upstream: str, judge: Callable[[Request], Verdict], host: str = "127.0.0.1") -> Iterator[str]:
    """Yields the proxy's URL. `judge` sees one request at a time."""
    judging = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with judging:
                verdict = judge(Request(self.command, self.path))
            if verdict is Verdict.HANG_UP:
                return
            if verdict in (Verdict.FORWARD, Verdict.FORWARD_BUT_REPORT_AN_ERROR):
                status, headers, answer = self.forward(body)
            if verdict in _ERRORS:
                status, code = _ERRORS[verdict]
                headers, answer = [], f"<Error><Code>{code}</Code></Error>".encode()
            self.send_response_only(status)
            # The connection closes after each answer, which is what marks the end of the body.
            for name, value in headers:
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(answer)

        def forward(self, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
            # The Host header is signed, so it goes on unchanged.
            with contextlib.closing(http.client.HTTPConnection(upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                return response.status, response.getheaders(), response.read()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()
