"""A stand-in mail server: SMTP (RFC 5321) with STARTTLS (RFC 3207) or TLS, and AUTH PLAIN (RFC 4616)."""

import base64
import contextlib
import email
import email.policy
import socketserver
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import EmailMessage
from pathlib import Path


@dataclass
class Mail:
    sender: str
    recipients: list[str]
    message: EmailMessage
    is_encrypted: bool


class MailServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    user, password = "vatn", "open sesame"

    def __init__(self, tls: str, context: ssl.SSLContext) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls, self.context, self.port = tls, context, self.server_address[1]
        self.mails: list[Mail] = []
        self.commands: list[str] = []
        # What the next messages are answered. After those, they are taken.
        self.refusals: list[str] = []


class _Handler(socketserver.BaseRequestHandler):
    server: MailServer

    def handle(self) -> None:
        # A client that does not trust the certificate hangs up.
        with contextlib.suppress(OSError):
            self._listen(encrypt=self.server.tls == "tls")
            self._say("220 stand-in")
            self._converse()
        self.lines.close()
        self.request.close()

    def _listen(self, *, encrypt: bool) -> None:
        self.lines, self.is_encrypted = self.request.makefile("rb"), encrypt
        if encrypt:
            self.request = self.server.context.wrap_socket(self.request, server_side=True)
            self.lines = self.request.makefile("rb")

    def _say(self, reply: str) -> None:
        self.request.sendall(reply.encode() + b"\r\n")

    def _converse(self) -> None:
        addresses: list[str] = []
        is_known = self.server.tls == "none"
        while line := self.lines.readline().decode().rstrip():
            verb, _, rest = line.partition(" ")
            self.server.commands.append(verb)
            if verb == "EHLO":
                may_start = self.server.tls == "starttls" and not self.is_encrypted
                self._say("250-stand-in\r\n" + ("250 STARTTLS" if may_start else "250 AUTH PLAIN"))
            elif verb == "STARTTLS":
                self._say("220 go on")
                self._listen(encrypt=True)
            elif verb == "AUTH":
                proof = base64.b64decode(rest.removeprefix("PLAIN ")).decode().split("\0")
                is_known = proof[1:] == [self.server.user, self.server.password]
                self._say("235 welcome" if is_known else "535 wrong password")
            elif verb == "QUIT":
                self._say("221 bye")
                return
            elif not is_known:
                self._say("530 sign in first")
            elif verb == "DATA":
                self._say("354 go on")
                self._take(addresses)
            else:
                addresses.append(rest.partition("<")[2].partition(">")[0])
                self._say("250 ok")

    def _take(self, addresses: list[str]) -> None:
        text = b""
        while (line := self.lines.readline()) not in (b".\r\n", b""):
            text += line.removeprefix(b".")
        if self.server.refusals:
            self._say(self.server.refusals.pop(0))
            return
        message = email.message_from_bytes(text, policy=email.policy.default)
        self.server.mails.append(Mail(addresses[0], addresses[1:], message, self.is_encrypted))
        self._say("250 taken")


@contextlib.contextmanager
def mail_server(tls: str, certificate: Path, key: Path) -> Iterator[MailServer]:
    """`tls` is as a channel's option of that name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with MailServer(tls, context) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
