"""A loopback proxy that makes a store far away: each HTTP request waits before it goes on."""

import contextlib
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class Delayed:
    url: str = ""
    # The method and target of each request so far.
    requests: list[str] = field(default_factory=list)


@contextlib.contextmanager
def delayed(upstream: str, seconds: float) -> Iterator[Delayed]:
    """It relays bytes and keeps connections, so that it adds little but the delay."""
    host, port = upstream.rsplit(":", 1)
    proxy = Delayed()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # A client that does not pipeline begins a request only once it has had an answer.
            answered = threading.Event()
            answered.set()
            with socket.create_connection((host, int(port))) as store, contextlib.suppress(OSError):
                for end in (store, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.answer, args=(store, answered), daemon=True).start()
                while sent := self.request.recv(1 << 20):
                    if answered.is_set():
                        answered.clear()
                        proxy.requests.append(sent.partition(b" HTTP/")[0][:1000].decode("latin-1"))
                        time.sleep(seconds)
                    store.sendall(sent)
                store.shutdown(socket.SHUT_RDWR)

        def answer(self, store: socket.socket, answered: threading.Event) -> None:
            buffer = memoryview(bytearray(1 << 20))
            with contextlib.suppress(OSError):
                while size := store.recv_into(buffer):
                    answered.set()
                    self.request.sendall(buffer[:size])
                self.request.shutdown(socket.SHUT_RDWR)

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 128
        daemon_threads = True

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        proxy.url = f"http://127.0.0.1:{server.server_address[1]}"
        try:
            yield proxy
        finally:
            server.shutdown()
