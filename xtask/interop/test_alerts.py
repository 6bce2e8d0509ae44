"""Alerts by mail, as Python's own parser reads it, by signed webhook over TLS, and from two servers."""

import base64
import contextlib
import hashlib
import hmac
import json
import ssl
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from interop.harness.certificates import self_signed
from interop.harness.cli import PATIENCE_SECONDS, Lake, VatnError, with_options
from interop.harness.mail import MailServer, mail_server
from interop.harness.served import served

SECRET = "a secret of some length"


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("identity"), "basicConstraints=critical,CA:FALSE")


def channel(**options):
    return f"CREATE OR REPLACE ALERT CHANNEL ops {with_options(options)}"


def mail_channel(server, **options):
    addresses = {"from": "vatn <vatn@example.com>", "to": "ops@example.com, Þór <thor@example.com>"}
    return channel(type="email", host="127.0.0.1", port=server.port, **addresses, **options)


@pytest.mark.parametrize("tls", ["starttls", "tls", "none"])
def test_a_mail_arrives_and_users_text_stays_text(tmp_path, identity, tls):
    secure = {"tls_ca": identity[0].read_text(), "user": MailServer.user, "password_env": "MAIL_PASSWORD"}
    name = "lág birgð, =?utf-8?q?=0A?= Bcc: nobody@example.com"
    with mail_server(tls, *identity) as server:
        lake = Lake(tmp_path).with_variables(MAIL_PASSWORD=MailServer.password)
        *_, [delivery] = lake.sql(
            mail_channel(server, tls=tls, **({} if tls == "none" else secure)),
            f"CREATE ALERT `{name}` TO ops COMMENT '.' AS SELECT 'té\\r\\n.\\r\\nQUIT' AS item",
            "RUN ALERTS",
            "RUN ALERTS",
            "SELECT id, state FROM system.alert_deliveries",
        )
    [mail] = server.mails
    assert (mail.sender, mail.recipients) == ("vatn@example.com", ["ops@example.com", "thor@example.com"])
    assert mail.is_encrypted == (tls != "none")
    assert mail.message["Subject"] == "[vatn] firing: lág birgð, = ?utf-8?q?=0A?= Bcc: nobody@example.com"
    assert (mail.message["Bcc"], mail.message["Auto-Submitted"]) == (None, "auto-generated")
    assert mail.message["To"].addresses[1].display_name == "Þór"
    assert (mail.message["Message-ID"], delivery["state"]) == (f"<{delivery['id']}@example.com>", "sent")
    assert mail.message.get_content().splitlines() == [".", "- item = té  .  QUIT"]


def test_a_mail_server_is_told_nothing_unless_it_is_trusted(tmp_path, identity):
    lake, login = Lake(tmp_path), {"user": MailServer.user, "password": "not the password"}
    for tls, fault in [("none", "STARTTLS"), ("starttls", "certificate")]:
        with mail_server(tls, *identity) as server, pytest.raises(VatnError, match=fault):
            lake.sql(mail_channel(server, **login), "TEST ALERT CHANNEL ops")
        assert not {"AUTH", "MAIL"} & set(server.commands)
    with mail_server("starttls", *identity) as server, pytest.raises(VatnError, match="535") as refused:
        lake.sql(mail_channel(server, tls_ca=identity[0].read_text(), **login), "TEST ALERT CHANNEL ops")
    assert login["password"] not in refused.value.stderr


def test_a_mail_that_is_put_off_is_sent_later_and_one_that_is_refused_is_not(tmp_path, identity):
    lake, states = Lake(tmp_path), "SELECT alert, state, attempts FROM system.alert_deliveries ORDER BY 1"
    with mail_server("none", *identity) as server:
        server.refusals = ["451 try later", "554 not this one"]
        alerts = [f"CREATE ALERT {name} TO ops AS SELECT 1" for name in "ab"]
        lake.sql(mail_channel(server, tls="none"), *alerts, "RUN ALERTS")
        assert lake.query(states) == [("a", "pending", 1), ("b", "failed", 1)]
        lake.sql("RUN ALERTS")
    assert lake.query(states) == [("a", "sent", 2), ("b", "failed", 1)]
    assert [mail.message["Subject"] for mail in server.mails] == ["[vatn] firing: a"]


class Hook(BaseHTTPRequestHandler):
    """Keeps the messages whose signature is right."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(SECRET.encode(), signed, hashlib.sha256)).decode()
        is_signed = self.headers["webhook-signature"] == f"v1,{signature}"
        self.server.messages += [json.loads(body)] * is_signed
        self.send_response(204 if is_signed else 401)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiver(identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.socket, server.messages = context.wrap_socket(server.socket, server_side=True), []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}/hush", server.messages
        finally:
            server.shutdown()


def wait_for(reached):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not reached():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_two_servers_on_postgresql_tell_each_change_once(tmp_path, identity, postgres):
    shared = {"VATN_CATALOG_URL": postgres.fresh().url, "VATN_SECRET_KEY": "k" * 32}
    lake = Lake(tmp_path / "one", {**shared, "VATN_WAREHOUSE": str(tmp_path / "warehouse")})
    with (
        receiver(identity) as (url, messages),
        served(lake) as first,
        served(replace(lake, folder=tmp_path / "two")) as second,
    ):
        first.sql(channel(type="webhook", url=url, secret=SECRET))
        with pytest.raises(VatnError, match="certificate"):
            second.sql("TEST ALERT CHANNEL ops")
        first.sql(channel(type="webhook", url=url, secret=SECRET, tls_ca=identity[0].read_text()))
        first.sql("CREATE TABLE stock AS SELECT 'tea' AS item")
        first.sql("CREATE ALERT low TO ops EVERY 1 SECOND KEY (item) AS SELECT * FROM stock")
        states = "SELECT state FROM system.alert_deliveries"
        wait_for(lambda: second.query(states) == [("sent",)])
        assert first.stop() == 0
        second.sql("DELETE FROM stock")
        wait_for(lambda: second.query(states) == [("sent",)] * 2)
        assert "hush" not in first.log() + second.log()
    assert [(message["event"], message["rows"]) for message in messages] == [
        ("firing", [{"item": "tea"}]),
        ("resolved", []),
    ]
