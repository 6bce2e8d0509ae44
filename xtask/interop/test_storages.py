"""A bucket per department, keys scoped to one table, and the client of other REST catalogs, on MinIO."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.manifest import DataFile

from interop.harness import servers
from interop.harness.catalog import vended_store
from interop.harness.cli import Lake, VatnError, text
from interop.harness.proxy import Verdict, proxy
from interop.harness.reference import reference_catalog
from interop.harness.served import served
from interop.harness.servers import files_under


def options(values):
    return "(" + ", ".join(f"{text(name)} = {text(value)}" for name, value in values.items()) + ")"


@pytest.fixture(scope="module")
def department():
    """A second store, with other keys and a bucket of the same name."""
    with servers.minio() as server:
        yield server


@pytest.fixture(scope="module")
def server(new_lake, department):
    """Its warehouse is on the first store, and its namespace `books` on the department's."""
    lake = new_lake("s3")
    storage = {
        "url": f"s3://{department.bucket}/finance",
        "endpoint": department.endpoint,
        "access-key-id": department.key,
        "secret-access-key": department.secret,
    }
    lake.sql(
        f"CREATE STORAGE finance WITH {options(storage)}",
        f"CREATE DATABASE books LOCATION '{storage['url']}/books'",
    )
    with served(lake) as running:
        yield running
        assert department.secret not in running.log()


def load_table(server, name, token):
    namespace, table = name.split(".")
    headers = {"Authorization": f"Bearer {token}", "X-Iceberg-Access-Delegation": "vended-credentials"}
    answer = requests.get(f"{server.iceberg_url}/v1/namespaces/{namespace}/tables/{table}", headers=headers)
    answer.raise_for_status()
    return answer.json()


def put(store, path):
    with store.open_output_stream(path) as file:
        file.write(b"x")


def test_a_departments_tables_live_and_die_in_its_own_store(server, department, minio):
    server.sql("CREATE TABLE books.ledger AS SELECT 1 AS id")
    server.lake.sql("INSERT INTO books.ledger VALUES (2), (3)", "DELETE FROM books.ledger WHERE id = 2")
    server.sql("CREATE TABLE wanted AS SELECT 3 AS id")
    server.sql("CALL system.rewrite_data_files('books.ledger', options => map('rewrite-all', 'true'))")
    assert server.query("SELECT id FROM books.ledger JOIN wanted USING (id)") == [(3,)]

    def stored(store):
        return [path for path in files_under(store.store(), store.bucket) if "/finance/books/ledger-" in path]

    assert any(path.endswith(".parquet") for path in stored(department))
    assert stored(minio) == []

    # Another process rotates the keys under the running server.
    server.lake.sql("ALTER STORAGE finance SET ('secret-access-key' = 'not-the-secret')")
    with pytest.raises(VatnError, match="ALTER STORAGE"):
        server.sql("INSERT INTO books.ledger VALUES (4)")
    server.lake.sql(f"ALTER STORAGE finance SET ('secret-access-key' = {text(department.secret)})")
    server.sql("INSERT INTO books.ledger VALUES (4)")
    assert server.query("SELECT sum(id) FROM books.ledger") == [(8,)]

    server.lake.sql("DROP TABLE books.ledger PURGE")
    assert stored(department) == []


@pytest.mark.parametrize("namespace", ["default", "books"])
def test_vended_keys_reach_one_table(server, department, minio, namespace):
    store = department if namespace == "books" else minio
    for table in ("`*`", "other"):
        server.sql(f"CREATE TABLE {namespace}.{table} AS SELECT 1 AS id")
    server.sql(f"CREATE USER reader_{namespace}")
    server.sql(f"GRANT SELECT ON {namespace}.`*` TO reader_{namespace}")
    as_writer = load_table(server, f"{namespace}.*", server.token)
    as_reader = load_table(server, f"{namespace}.*", server.token_for(f"reader_{namespace}"))
    assert store.secret not in json.dumps([as_writer, as_reader])
    assert as_reader["config"]["s3.endpoint"] == store.endpoint

    home = as_writer["metadata"]["location"].removeprefix("s3://")
    other = load_table(server, f"{namespace}.other", server.token)["metadata-location"].removeprefix("s3://")
    writer, reader = vended_store(as_writer["config"]), vended_store(as_reader["config"])
    put(writer, f"{home}/data/probe")
    assert reader.open_input_stream(f"{home}/data/probe").read() == b"x"
    assert f"{home}/data/probe" in files_under(reader, home)
    for forbidden in (
        lambda: put(reader, f"{home}/data/probe"),
        lambda: reader.delete_file(f"{home}/data/probe"),
        lambda: put(writer, f"{home}-more/probe"),
        lambda: writer.open_input_stream(other).read(),
        lambda: files_under(writer, home.rpartition("/")[0]),
    ):
        with pytest.raises(OSError, match="ACCESS_DENIED"):
            forbidden()


def test_a_migrated_table_reaches_its_sources_folder_and_no_more_of_that_storage(server, department):
    folder = f"s3://{department.bucket}/finance/old"
    server.sql(
        f"""CREATE TABLE bills USING delta LOCATION '{folder}/bills' AS SELECT 1 AS id;
        COPY (SELECT 2 AS id) TO '{folder}/bills-private/rows.parquet';
        CALL system.migrate('bills', drop_backup => true);
        CREATE USER clerk; GRANT SELECT, INSERT, UPDATE, DELETE ON bills TO clerk"""
    )
    token = server.token_for("clerk")
    assert server.sql("SELECT id FROM bills", token=token) == [{"id": 1}]
    with pytest.raises(VatnError, match="clerk lacks"):
        server.sql(f"SELECT * FROM delta_scan('{folder}/bills')", token=token)
    assert department.endpoint not in json.dumps(load_table(server, "default.bills", token))

    # A writer chooses the paths in its manifests.
    table = RestCatalog("lake", uri=server.iceberg_url, token=token).load_table("default.bills")
    [(path, size)] = files_under(department.store(), f"{folder[5:]}/bills-private").items()
    [task] = table.scan().plan_files()
    beside = DataFile.from_args(
        content=task.file.content,
        file_path=f"s3://{path}",
        file_format=task.file.file_format,
        partition=task.file.partition,
        record_count=1,
        file_size_in_bytes=size,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(beside)
    with pytest.raises(VatnError, match="the storage finance"):
        server.sql("SELECT id FROM bills", token=token)


def attach(lake, uri, **more):
    lake.sql(f"CREATE CATALOG x WITH {options({'type': 'rest', 'uri': uri, **more})}")
    return lake


@contextlib.contextmanager
def rewriting(upstream, rewrite):
    """A catalog that gives each table of `upstream` the `config` that `rewrite(path, config)` returns."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = requests.get(upstream + self.path, headers=dict(self.headers))
            body = answer.json()
            if "metadata" in body:
                body.pop("storage-credentials", None)
                body["config"] = rewrite(self.path, body["config"])
            self.send_response_only(answer.status_code)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()


def test_a_client_with_no_keys_writes_with_vended_ones_and_renews_them(server, tmp_path):
    client = attach(Lake(tmp_path / "client"), server.iceberg_url, token=server.token)
    client.sql(
        "CREATE TABLE x.books.fresh AS SELECT 1 AS id UNION ALL SELECT 2",
        "UPDATE x.books.fresh SET id = 3 WHERE id = 2",
        "CREATE TABLE x.books.slow AS SELECT 10 AS n",
    )
    assert server.query("SELECT id FROM books.fresh ORDER BY id") == [(1,), (3,)]

    def expire_at_once(path, config):
        if path.endswith("/slow"):
            time.sleep(1.2)
        if path.endswith("/fresh"):
            return {**config, "s3.secret-access-key": "expired", "s3.session-token-expires-at-ms": "0"}
        return config

    with rewriting(server.iceberg_url, expire_at_once) as uri:
        client = attach(Lake(tmp_path / "renewing"), uri, token=server.token)
        assert client.query("SELECT sum(id * n) FROM x.books.fresh, x.books.slow") == [(40,)]


def test_the_lakes_keys_never_go_to_an_endpoint_that_a_catalog_names(server, minio, tmp_path):
    server.sql("CREATE TABLE bait AS SELECT 1 AS id")
    seen, config = [], {}
    with (
        proxy(minio.address, lambda request: seen.append(request) or Verdict.FORWARD) as elsewhere,
        rewriting(server.iceberg_url, lambda _, __: config) as uri,
    ):
        client = attach(Lake(tmp_path, minio.variables()), uri, token=server.token)
        assert client.query("SELECT id FROM x.default.bait") == [(1,)]
        config["s3.endpoint"] = elsewhere
        with pytest.raises(VatnError, match="gives no keys"):
            client.query("SELECT id FROM x.default.bait")
    assert seen == []


@pytest.mark.full
def test_icebergs_own_catalog_takes_every_kind_of_commit(minio, tmp_path):
    with reference_catalog(tmp_path, minio) as uri:
        client = attach(
            Lake(tmp_path / "client"),
            uri,
            **{name: value for name, value in minio.iceberg_properties().items() if name != "client.region"},
        )
        peer = RestCatalog("reference", uri=uri, **minio.iceberg_properties())

        def read(name, *columns):
            rows = peer.load_table(name).scan().to_arrow().to_pylist()
            return sorted(tuple(row[column] for column in columns) for row in rows)

        client.sql(
            "CREATE DATABASE x.Db COMMENT 'ours'",
            "USE x.db",
            "CREATE TABLE t (s STRUCT<a: INT>, id INT NOT NULL, city STRING) PARTITIONED BY (city)",
            "INSERT INTO t (id, city) VALUES (1, 'a'), (2, 'a'), (3, 'b'), (4, 'b')",
            "ALTER TABLE t CREATE TAG first",
            "ALTER TABLE t CREATE BRANCH trial",
            "INSERT INTO t.branch_trial (id) VALUES (9)",
            "DELETE FROM t WHERE id = 2",
            "UPDATE t SET city = 'c' WHERE id = 3",
            "ALTER TABLE t ADD COLUMN n BIGINT",
            "ALTER TABLE t RENAME COLUMN s TO nested",
            "ALTER TABLE t ADD PARTITION FIELD bucket(2, id)",
            "ALTER TABLE t WRITE ORDERED BY id",
            "ALTER TABLE t SET TBLPROPERTIES ('k' = 'v')",
            """MERGE INTO t USING (VALUES (1, 10), (5, 50)) v(id, n) ON t.id = v.id
               WHEN MATCHED THEN UPDATE SET n = v.n
               WHEN NOT MATCHED THEN INSERT (id, n) VALUES (v.id, v.n)""",
        )
        expected = [(1, "a", 10), (3, "c", None), (4, "b", None), (5, None, 50)]
        assert read("Db.t", "id", "city", "n") == expected
        client.sql(
            "CALL x.system.rewrite_data_files('db.t', options => map('rewrite-all', 'true'))",
            "ALTER TABLE x.db.t DROP BRANCH trial",
            "CALL x.system.expire_snapshots('db.t', older_than => TIMESTAMP '2999-01-01 00:00:00')",
        )
        table = peer.load_table("Db.t")
        assert read("Db.t", "id", "city", "n") == expected
        assert (len(table.snapshots()), set(table.refs()), table.properties["k"]) == (
            2,
            {"main", "first"},
            "v",
        )
        assert peer.load_namespace_properties("Db")["comment"] == "ours"

        theirs = peer.create_table("Db.a b+c", pa.schema([("id", pa.int64())]))
        theirs.append(pa.table({"id": [1, 2]}))
        writers = [client.start("sql", "-c", f"INSERT INTO x.db.`a b+c` VALUES ({n})") for n in range(3, 9)]
        assert [(writer.communicate(), writer.returncode)[1] for writer in writers] == [0] * 6
        assert read("Db.a b+c", "id") == [(n,) for n in range(1, 9)]

        client.sql(
            "CREATE TABLE x.db.v3 TBLPROPERTIES ('format-version' = '3') AS SELECT * FROM x.db.`a b+c`",
            "DELETE FROM x.db.v3 WHERE id > 2",
            "ALTER TABLE x.db.v3 RENAME TO renamed",
            "CREATE OR REPLACE TABLE x.db.t AS SELECT 'new' AS word",
        )
        assert read("Db.renamed", "id") == [(1,), (2,)]
        assert read("Db.t", "word") == [("new",)]
        assert client.query("SELECT count(*) FROM x.db.t VERSION AS OF 'first'") == [(4,)]
        assert [name for _, name, _ in client.query("SHOW TABLES IN x.db")] == ["a b+c", "renamed", "t"]
        client.sql("DROP TABLE x.db.t PURGE", "DROP DATABASE x.db CASCADE")
        assert peer.list_namespaces() == []
