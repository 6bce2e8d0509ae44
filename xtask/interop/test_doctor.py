"""`vatn doctor` on MinIO and PostgreSQL, with each fault made for real or by a proxy in between."""

import contextlib
import http.client
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from interop.harness import servers
from interop.harness.cli import Lake
from interop.harness.proxy import Verdict, proxy


def doctor(lake, status):
    done = lake.run("doctor")
    assert done.returncode == status, done.stdout + done.stderr
    assert lake.variables.get("AWS_SECRET_ACCESS_KEY", "\0") not in done.stdout + done.stderr
    return done.stdout


def assert_finds(lake, check, detail, hint):
    found = doctor(lake, 1)
    assert re.search(rf"^error +{check} .*{detail}.*\n +hint: .*{hint}", found, re.MULTILINE), found
    return found


@contextlib.contextmanager
def stand_in(answer):
    """A server whose `answer(request, body)` gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, headers, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(minio, request, body):
    with contextlib.closing(http.client.HTTPConnection(minio.address)) as connection:
        target = urlsplit(request.path)._replace(scheme="", netloc="").geturl()
        connection.request(request.command, target, body, dict(request.headers))
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()


def refusal(status, code):
    return status, [], f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()


def stored(minio, lake):
    return servers.files_under(minio.store(), lake.variables["VATN_WAREHOUSE"].removeprefix("s3://"))


def test_a_healthy_lake_passes_and_is_left_as_it_was(new_lake, minio):
    lake = new_lake("s3")
    assert "there is no lake here yet" in doctor(lake, 0)
    assert (list(lake.folder.iterdir()), stored(minio, lake)) == ([], {})
    lake.sql("CREATE TABLE t AS SELECT 1 AS n")
    before = stored(minio, lake)
    lines = doctor(lake, 0).splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["ok", check] for check in ("configuration", "catalog", "store", "clock", "table")
    ]
    assert stored(minio, lake) == before


def test_wrong_keys_and_a_missing_bucket(new_lake):
    lake = new_lake("s3")
    lake.sql("CREATE TABLE t AS SELECT 1 AS n")
    wrong = lake.with_variables(AWS_SECRET_ACCESS_KEY="not-the-secret")
    found = assert_finds(wrong, "store", "refused the credentials", "AWS_SECRET_ACCESS_KEY")
    assert "table default.t: not examined" in found
    assert_finds(
        lake.with_variables(VATN_WAREHOUSE="s3://absent/x"), "store", "absent does not exist", "create"
    )


@pytest.mark.full
def test_wrong_endpoints(new_lake, minio):
    lake = new_lake("s3")
    assert_finds(
        lake.with_variables(AWS_ENDPOINT_URL=f"https://{minio.address}"), "store", "cannot reach", "http://"
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert_finds(
            lake.with_variables(AWS_ENDPOINT_URL=endpoint), "store", "cannot reach", "AWS_ENDPOINT_URL"
        )
    with stand_in(lambda *_: (200, [], b"<html>Sign in</html>")) as console:
        assert_finds(lake.with_variables(AWS_ENDPOINT_URL=console), "store", "cannot write", "console")


@pytest.mark.full
def test_a_wrong_region(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIO_SITE_REGION", "us-east-1")
    with servers.minio() as minio:
        variables = {**minio.variables(), "VATN_WAREHOUSE": "s3://lake/w", "AWS_REGION": "eu-north-1"}
        assert_finds(
            Lake(tmp_path, variables), "store", "not in the region eu-north-1.*us-east-1", "AWS_REGION"
        )


def test_each_style_of_address_where_the_store_wants_the_other(new_lake, minio):
    """The host's name is never looked up: every request goes to a proxy on loopback."""
    setting = "AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
    lake = new_lake("s3").with_variables(AWS_ENDPOINT_URL="http://store.invalid")
    with stand_in(lambda request, body: forward(minio, request, body)) as url:
        doctor(lake.with_variables(AWS_PROXY_URL=url), 0)
        virtual = lake.with_variables(AWS_PROXY_URL=url, **{setting: "true"})
        assert_finds(virtual, "store", "", f"wants path-style addresses: set {setting}=false")
    at_address = new_lake("s3").with_variables(**{setting: "true"})
    assert_finds(at_address, "store", "", f"wants path-style addresses: set {setting}=false")

    def only_virtual(request, _):
        if not request.headers["Host"].startswith(f"{minio.bucket}."):
            return refusal(403, "SecondLevelDomainForbidden")
        return (200, [], b"<ListBucketResult/>") if "list-type" in request.path else refusal(404, "NoSuchKey")

    with stand_in(only_virtual) as url:
        found = lake.with_variables(AWS_PROXY_URL=url)
        assert_finds(found, "store", "", f"wants virtual-hosted addresses: set {setting}=true")


@pytest.mark.parametrize(
    ("verb", "is_denied"),
    [
        ("write", lambda request: request.method == "PUT"),
        ("read", lambda request: request.method == "GET" and "/probe" in request.target),
        ("list", lambda request: "list-type" in request.target),
        ("delete", lambda request: request.method in ("DELETE", "POST")),
    ],
)
def test_a_403_names_the_right_that_is_missing(new_lake, minio, verb, is_denied):
    with proxy(minio.address, lambda request: Verdict.DENY if is_denied(request) else Verdict.FORWARD) as url:
        assert_finds(new_lake("s3").with_variables(AWS_ENDPOINT_URL=url), "store", f"cannot {verb}", "rights")


def test_a_store_whose_clock_is_off(new_lake, minio):
    def behind(request, body):
        status, headers, answer = forward(minio, request, body)
        return status, headers, re.sub(rb"<LastModified>\d{4}", b"<LastModified>2001", answer)

    lake = new_lake("s3")
    with stand_in(behind) as url:
        assert_finds(lake.with_variables(AWS_ENDPOINT_URL=url), "clock", "seconds behind", "NTP")
    with stand_in(lambda *_: refusal(403, "RequestTimeTooSkewed")) as url:
        assert_finds(lake.with_variables(AWS_ENDPOINT_URL=url), "store", "RequestTimeTooSkewed", "clock")


def test_lost_and_damaged_files_are_found_in_each_table(new_lake, minio):
    lake, store = new_lake("s3"), minio.store()
    lake.sql(*(f"CREATE TABLE {name} AS SELECT 1 AS n" for name in ("cut", "lost", "whole")))
    cut, lost, _ = sorted(path for path in stored(minio, lake) if path.endswith(".parquet"))
    store.delete_file(lost)
    with store.open_output_stream(cut) as file:
        file.write(b"PAR1")
    assert_finds(lake, "table default.cut:", f"1 file of the wrong size: s3://{cut} has 4 bytes", "restore")
    found = assert_finds(lake, "table default.lost:", f"1 file missing: s3://{lost}", "restore")
    assert "ok       table default.whole: 1 file in 1 snapshot" in found


@pytest.mark.full
def test_each_named_storage_is_tried_with_its_own_keys(tmp_path, minio):
    lake, bucket = Lake(tmp_path), "doctor-department"
    minio.store().create_dir(bucket)
    denying = threading.Event()
    with proxy(
        minio.address,
        lambda request: Verdict.DENY if denying.is_set() and request.method == "PUT" else Verdict.FORWARD,
    ) as url:
        keys = (
            f"'endpoint' = '{url}', 'access-key-id' = '{minio.key}', 'secret-access-key' = '{minio.secret}'"
        )
        lake.sql(
            f"CREATE STORAGE archive WITH ('url' = 's3://{bucket}/archive', {keys})",
            f"CREATE STORAGE sales WITH ('url' = 's3://{bucket}/sales', {keys})",
            f"CREATE DATABASE sales LOCATION 's3://{bucket}/sales'",
            "CREATE TABLE sales.t AS SELECT 1 AS n",
        )
        assert "ok       storage sales" in doctor(lake, 0)
        denying.set()
        found = assert_finds(lake, "storage sales:", "cannot write", "ALTER STORAGE")
    assert "warning  storage archive" in found
    assert "ok       table sales.t" in found
    assert minio.secret not in found


@pytest.mark.full
def test_a_catalog_in_postgresql_has_its_clock_checked(tmp_path, postgres):
    url = postgres.fresh().url
    lake = Lake(tmp_path, {"VATN_CATALOG_URL": url})
    lake.sql("CREATE TABLE t AS SELECT 1 AS n")
    assert re.search(r"^ok +clock postgres", doctor(lake, 0), re.MULTILINE)
    assert_finds(
        lake.with_variables(VATN_CATALOG_URL=url.replace(urlsplit(url).path, "/absent")), "lake", "absent", ""
    )
