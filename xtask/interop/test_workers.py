"""Worker processes that join, are refused, die, freeze and drain, on MinIO and PostgreSQL."""

import contextlib
import itertools
import json
import random
import signal
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest
import requests
from pyiceberg.table import StaticTable

from interop.harness import namespaces, tpch
from interop.harness.catalog import wait_until
from interop.harness.certificates import self_signed
from interop.harness.cli import PATIENCE_SECONDS, VatnError, text
from interop.harness.proxy import Verdict, proxy

ROWS = 6000
ON_WORKERS = "SET execution = 'cluster'; SET task_size = '1KB'; SET broadcast_limit = '1KB';"
QUERY = """SELECT a.id % 7 AS k, count(*) AS n, sum(b.v) AS total
           FROM t a JOIN t b ON a.v = b.id GROUP BY 1 ORDER BY 1"""
MERGE = f"""MERGE INTO t USING (SELECT id + {ROWS // 2} AS id, -id AS v FROM t) s ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT *"""
INSERT = f"INSERT INTO t SELECT id + {ROWS}, v FROM t"
COMPACT = "CALL system.rewrite_data_files(table => 'default.t', options => map('rewrite-all', 'true'))"
LOADED = {id: id * 31 % ROWS for id in range(ROWS)}
DOUBLED = LOADED | {id + ROWS: v for id, v in LOADED.items()}
MERGED = LOADED | {id + ROWS // 2: -id for id in range(ROWS)}


def load(server):
    server.sql("CREATE OR REPLACE TABLE t (id BIGINT, v BIGINT) PARTITIONED BY (bucket(6, id))")
    for half in (0, 1):
        server.sql(f"INSERT INTO t SELECT id, id * 31 % {ROWS} FROM range({ROWS}) WHERE id % 2 = {half}")


def as_pyiceberg_reads(server, minio):
    [(location,)] = server.query("SELECT metadata_location FROM system.tables WHERE name = 't'")
    rows = StaticTable.from_metadata(location, minio.iceberg_properties()).scan().to_arrow().to_pylist()
    return sorted((row["id"], row["v"]) for row in rows)


def state_of(server, name):
    return server.sql(f"SELECT state, reason FROM system.workers WHERE name = {text(name)}")[0]


def done_again(server, name):
    """How those of a worker's tasks had ended that later succeeded on another."""
    rows = server.query(f"""
        SELECT first.state FROM system.tasks first
        JOIN system.tasks again USING (query_id, stage, `partition`)
        WHERE first.worker = {text(name)} AND again.worker <> first.worker
          AND again.attempt > first.attempt AND again.state = 'succeeded'""")
    return {state for (state,) in rows}


def wait_until_idle(cluster):
    busy = "SELECT name FROM system.workers WHERE state = 'active' AND running_tasks + shuffle_bytes > 0"
    wait_until("every slot is free", lambda: not cluster.server.query(busy))
    alive = [worker.work_folder for worker in cluster.workers if worker.process.poll() is None]
    wait_until("the shuffle files are gone", lambda: not any(list(at.glob("*/*/")) for at in alive))


@dataclass
class Trap:
    """Holds a worker's first request of one kind for a data file, so that its task is surely under way."""

    method: str
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    target: str = ""

    def __call__(self, request):
        if request.method == self.method and request.target.endswith(".parquet") and not self.target:
            self.target = request.target
            self.sprung.set()
            self.released.wait(PATIENCE_SECONDS)
        return Verdict.FORWARD


@contextlib.contextmanager
def caught(cluster, minio, method, sql):
    """Yields a new worker in the middle of a task of the statement, its trap, and the statement's future."""
    trap = Trap(method)
    url = cluster.children.enter_context(proxy(minio.address, trap))
    with ThreadPoolExecutor() as pool:
        victim = cluster.add_worker(variables={"AWS_ENDPOINT_URL": url})
        answer = pool.submit(cluster.server.query, ON_WORKERS + sql)
        try:
            wait_until("the worker is caught", lambda: trap.sprung.is_set() or answer.done())
            assert trap.sprung.is_set(), f"the worker had no such task: {answer.result()}"
            running = f"SELECT id FROM system.tasks WHERE state = 'running' AND worker = {text(victim.name)}"
            assert cluster.server.query(running)
            yield victim, trap, answer
        finally:
            trap.released.set()


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(2) as running:
        yield running


@pytest.mark.parametrize(
    ("method", "sql", "left"),
    [
        ("GET", QUERY, LOADED),
        ("PUT", MERGE, MERGED),
        ("PUT", COMPACT, LOADED),
        pytest.param("PUT", INSERT, DOUBLED, marks=pytest.mark.full),
    ],
    ids=["query", "merge", "compaction", "insert"],
)
def test_killing_a_worker_in_mid_task_changes_no_result(cluster, minio, method, sql, left):
    server = cluster.server
    load(server)
    with caught(cluster, minio, method, sql) as (victim, trap, answer):
        victim.kill()
        # A file that it was writing reaches the store all the same.
        trap.released.set()
        rows = answer.result()
    if sql == QUERY:
        assert rows == server.query(f"SET execution = 'local'; {QUERY}")
    else:
        files = [path for (path,) in server.query("SELECT file_path FROM default.t.files")]
        assert not any(path.endswith(trap.target.rpartition("/")[2]) for path in files)
        assert sql != COMPACT or len(files) == 6
    assert as_pyiceberg_reads(server, minio) == sorted(left.items())
    assert state_of(server, victim.name)["state"] == "lost"
    # Before it came to write, it had finished tasks whose output died with it.
    assert done_again(server, victim.name) >= ({"lost", "succeeded"} if sql in (MERGE, INSERT) else {"lost"})
    # The next worker to start there deletes what the dead one left.
    [left_behind] = victim.work_folder.iterdir()
    heir = cluster.add_worker("--work-dir", victim.work_folder)
    assert not left_behind.exists()
    assert heir.stop() == 0
    assert not list(victim.work_folder.iterdir())


def test_killing_the_server_in_mid_write_leaves_the_table_whole_and_its_workers_rejoin(new_cluster, minio):
    with new_cluster(1) as cluster:
        load(cluster.server)
        with caught(cluster, minio, "PUT", MERGE) as (_, _, answer):
            cluster.server.kill()
            assert isinstance(answer.exception(), ConnectionError)
        cluster.serve_again()
        server = cluster.server
        assert as_pyiceberg_reads(server, minio) == sorted(LOADED.items())
        active = "SELECT name FROM system.workers WHERE state = 'active' ORDER BY 1"
        wait_until("both have rejoined", lambda: server.query(active) == [("w1",), ("w2",)])
        wait_until_idle(cluster)
        server.sql(ON_WORKERS + MERGE)
        assert as_pyiceberg_reads(server, minio) == sorted(MERGED.items())


@pytest.mark.full
def test_writes_come_out_right_while_workers_are_killed_at_random(new_cluster, minio):
    dice, expected = random.Random(1), dict(LOADED)
    with new_cluster(3, "--worker-grace", "10m") as cluster, ThreadPoolExecutor() as pool:
        server, alive = cluster.server, list(cluster.workers)
        load(server)
        for turn, kind in zip(range(12), itertools.cycle(["update", "insert", "delete", "compact"])):
            chosen = {id: v for id, v in expected.items() if id % 13 == turn}
            where = f"WHERE id IN (SELECT id FROM t WHERE id % 13 = {turn})"
            sql, expected = {
                "update": (
                    f"UPDATE t SET v = v + 1 {where}",
                    expected | {id: v + 1 for id, v in chosen.items()},
                ),
                "insert": (
                    f"INSERT INTO t SELECT id + {ROWS << turn}, v FROM t {where}",
                    expected | {id + (ROWS << turn): v for id, v in chosen.items()},
                ),
                "delete": (f"DELETE FROM t {where}", {id: expected[id] for id in expected.keys() - chosen}),
                "compact": (COMPACT, expected),
            }[kind]
            [(moment,)] = server.query(f"SELECT count(*) + {dice.randint(1, 8)} FROM system.tasks")
            answer = pool.submit(server.sql, ON_WORKERS + sql)
            while not answer.done() and server.query("SELECT count(*) FROM system.tasks")[0][0] < moment:
                pass
            alive.pop(dice.randrange(3)).kill()
            alive.append(cluster.add_worker())
            answer.result()
            assert as_pyiceberg_reads(server, minio) == sorted(expected.items()), sql
        assert server.query("SELECT id FROM system.tasks WHERE attempt > 1")
        wait_until_idle(cluster)


@pytest.mark.full
@pytest.mark.parametrize(
    "endless",
    [
        "SELECT count(*) FROM big a JOIN big b ON a.id * b.id = -a.id - b.id - 7",
        "SELECT max(a.id * b.id) FROM big a CROSS JOIN big b",
    ],
    ids=["no pair matches", "all do"],
)
def test_a_timeout_stops_tasks_that_only_compute(cluster, endless):
    server = cluster.server
    server.sql("CREATE TABLE IF NOT EXISTS big AS SELECT id FROM range(1000000)")
    [(before,)] = server.query("SELECT coalesce(max(id), 0) FROM system.tasks")
    in_the_join = f"""SELECT id FROM system.tasks
                      WHERE id > {before} AND stage > 1 AND state = 'cancelled' AND elapsed_ms > 1000"""
    # A busy machine may use the time up before the join begins.
    for seconds in (2, 8, 32, 128):
        with pytest.raises(VatnError, match="ran past its time limit"):
            server.sql(f"{ON_WORKERS} SET statement_timeout = '{seconds}s'; {endless}")
        wait_until_idle(cluster)
        if server.query(in_the_join):
            break
    assert server.query(in_the_join)


def test_kill_query_stops_a_write_that_waits_for_the_store(cluster, minio):
    server = cluster.server
    load(server)
    with caught(cluster, minio, "PUT", MERGE) as (worker, _, answer):
        [(query,)] = server.query("SELECT DISTINCT query_id FROM system.tasks WHERE state = 'running'")
        server.sql(f"KILL QUERY {query}")
        assert isinstance(answer.exception(), VatnError)
        wait_until_idle(cluster)
    assert worker.stop() == 0
    assert as_pyiceberg_reads(server, minio) == sorted(LOADED.items())


def test_a_worker_finishes_its_task_after_sigterm(cluster, minio):
    server = cluster.server
    load(server)
    with caught(cluster, minio, "GET", QUERY) as (worker, trap, answer):
        worker.process.terminate()
        wait_until("it drains", lambda: state_of(server, worker.name)["state"] == "draining")
        trap.released.set()
        assert answer.result() == server.query(f"SET execution = 'local'; {QUERY}")
    assert worker.process.wait(PATIENCE_SECONDS) == 0
    assert state_of(server, worker.name)["state"] == "left"
    last = "query_id = (SELECT max(query_id) FROM system.tasks)"
    assert server.query(f"SELECT DISTINCT state, attempt FROM system.tasks WHERE {last}") == [
        ("succeeded", 1)
    ]


@pytest.mark.full
def test_a_frozen_worker_is_given_up_and_joins_again_when_it_thaws(new_cluster, minio):
    with new_cluster(1, "--worker-timeout", "3s") as cluster:
        server = cluster.server
        load(server)
        with caught(cluster, minio, "PUT", MERGE) as (worker, _, answer):
            worker.process.send_signal(signal.SIGSTOP)
            answer.result()
            assert state_of(server, worker.name) == {"state": "lost", "reason": "nothing was heard for 3s"}
            worker.process.send_signal(signal.SIGCONT)
        wait_until("it is back", lambda: state_of(server, worker.name)["state"] == "active")
        assert as_pyiceberg_reads(server, minio) == sorted(MERGED.items())


@pytest.mark.full
def test_a_worker_leaves_at_its_drain_timeout_and_another_does_its_task(cluster, minio):
    load(cluster.server)
    trap = Trap("GET")
    with proxy(minio.address, trap) as url, ThreadPoolExecutor() as pool:
        worker = cluster.add_worker("--drain-timeout", "1s", variables={"AWS_ENDPOINT_URL": url})
        answer = pool.submit(cluster.server.query, ON_WORKERS + QUERY)
        assert trap.sprung.wait(PATIENCE_SECONDS)
        assert worker.stop() == 0
        trap.released.set()
        assert answer.result() == cluster.server.query(f"SET execution = 'local'; {QUERY}")


@pytest.mark.parametrize("fault", ["key", pytest.param("endpoint", marks=pytest.mark.full)])
def test_a_worker_that_cannot_reach_the_store_says_so_when_it_joins(cluster, fault):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        wrong = {
            "key": {"AWS_SECRET_ACCESS_KEY": "wrong"},
            "endpoint": {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"},
        }
        with pytest.raises(VatnError, match="the worker cannot reach the lake's warehouse"):
            cluster.add_worker(name="locked-out", variables=wrong[fault])
    seen = state_of(cluster.server, "locked-out")
    assert seen["state"] == "refused"
    assert "cannot reach the lake's warehouse" in seen["reason"]


@pytest.mark.full
def test_a_worker_outlasts_an_outage_of_the_server_and_the_store(new_cluster, minio):
    down = threading.Event()
    store = proxy(minio.address, lambda _: Verdict.HANG_UP if down.is_set() else Verdict.FORWARD)
    with store as url, new_cluster(0) as cluster:
        worker = cluster.add_worker(variables={"AWS_ENDPOINT_URL": url})
        down.set()
        cluster.server.kill()
        cluster.serve_again()
        wait_until("it has tried", lambda: "cannot reach the lake's warehouse" in worker.log())
        down.clear()
        active = "SELECT name FROM system.workers WHERE state = 'active'"
        wait_until("it is back", lambda: cluster.server.query(active) or worker.process.poll())
        assert worker.process.poll() is None


@pytest.mark.full
def test_files_go_to_the_worker_that_has_them_cached(cluster):
    server = cluster.server
    load(server)
    sql = "SET execution = 'cluster'; SELECT sum(v) FROM t"
    figures = "SELECT sum(cache_hits), sum(cache_misses) FROM system.workers WHERE state = 'active'"
    [(hits, _)] = server.query(figures)
    for _ in range(3):
        assert server.query(sql) == [(sum(LOADED.values()),)]
    wait_until("the workers report hits", lambda: server.query(figures)[0][0] > hits)
    last = "query_id = (SELECT max(query_id) FROM system.tasks)"
    assert (True,) in server.query(f"SELECT at_home FROM system.tasks WHERE {last}")


def send(link, message):
    body = json.dumps(message).encode()
    link.sendall(struct.pack(">II", len(body), 0) + body)


def receive(link):
    """The next message, or `None` once the peer has hung up."""
    with contextlib.suppress(ConnectionError, ssl.SSLError), link.makefile("rb", buffering=0) as file:
        if head := file.read(8):
            return json.loads(file.read(struct.unpack(">II", head)[0]))
    return None


def call(address):
    host, _, port = address.rpartition(":")
    trusting = ssl.create_default_context()
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    return trusting.wrap_socket(socket.create_connection((host, int(port)), PATIENCE_SECONDS))


def test_each_port_is_closed_to_a_client_without_the_credential(cluster):
    shuffle = cluster.workers[0].addresses["shuffle"]
    with call(shuffle) as link:
        assert link.version() == "TLSv1.3"
        send(link, {"job": [0] * 32, "blocks": [{"task": 1, "partition": 0}]})
        assert (receive(link), receive(link)) == ("Denied", None)
    with call(shuffle) as link:
        send(link, "Drain")
        assert receive(link) is None
    for message in ("Ready", "Draining"):
        with call(cluster.address) as link:
            send(link, message)
            assert "Refused" in receive(link)
    # A token's id is no secret.
    version = cluster.server.lake.run("--version").stdout.split()[1]
    token_id = cluster.token.split("_")[1]
    profile = {"name": "x", "may_rename": False, "port": 1, "fingerprint": "", "slots": 1, "memory_limit": 1}
    with call(cluster.address) as link:
        send(link, {"Hello": {"version": "0.0.7", "token_id": token_id}})
        assert (
            receive(link)["Refused"]["message"]
            == f"the worker is vatn 0.0.7, and the server is vatn {version}"
        )
    with call(cluster.address) as link:
        send(link, {"Hello": {"version": version, "token_id": token_id}})
        assert receive(link)["Proof"]
        send(link, {"Token": {"token": f"vatn_{token_id}_{'0' * 48}", "profile": profile}})
        assert receive(link)["Refused"]["kind"] == "Unauthenticated"
    for address in (shuffle, cluster.address):
        with pytest.raises(requests.ConnectionError):
            requests.get(f"http://{address}/", timeout=PATIENCE_SECONDS)


def test_a_worker_keeps_its_token_from_a_proxy_that_ends_tls(cluster, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(tmp_path))

    def relay(listener):
        with (
            context.wrap_socket(listener.accept()[0], server_side=True) as near,
            call(cluster.address) as far,
        ):
            send(far, hello := receive(near))
            send(near, proof := receive(far))
            return hello, proof, receive(near)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(PATIENCE_SECONDS)
        relayed = pool.submit(relay, listener)
        with pytest.raises(VatnError, match="cannot show that it knows the token, which was not sent"):
            cluster.add_worker("--join", f"127.0.0.1:{listener.getsockname()[1]}", name="wary")
        hello, proof, more = relayed.result()
    assert proof["Proof"]
    assert more is None
    assert cluster.token.split("_")[2] not in json.dumps(hello)


@pytest.mark.full
def test_tpch_and_changes_come_out_the_same_with_each_worker_in_a_network_namespace(
    new_cluster, minio, tmp_path
):
    with contextlib.ExitStack() as stack:
        try:
            here, machines = stack.enter_context(namespaces.network(3))
        except namespaces.RefusedError as error:
            pytest.skip(f"this machine makes no network namespaces: {error}")
        store = {
            "AWS_ENDPOINT_URL": stack.enter_context(proxy(minio.address, lambda _: Verdict.FORWARD, here))
        }
        cluster = stack.enter_context(new_cluster(0, "--cluster-listen", f"{here}:0"))
        server = cluster.server
        with pytest.raises(VatnError, match="listens on loopback"):
            cluster.add_worker(name="shy", variables=store, wrapper=machines[0].wrapper)
        for machine in machines:
            cluster.add_worker("--listen", "0.0.0.0:7071", variables=store, wrapper=machine.wrapper)
        addresses = server.query("SELECT address FROM system.workers WHERE state = 'active' ORDER BY name")
        assert addresses == [(f"{machine.address}:7071",) for machine in machines]
        with pytest.raises(VatnError, match="the worker w1 cannot reach the worker near"):
            cluster.add_worker(name="near")

        tpch.load(server, tmp_path)
        tpch.assert_same_on_workers(server)

        load(server)
        for sql in (MERGE, "DELETE FROM t WHERE id % 5 = 0", "UPDATE t SET v = 0 WHERE id % 5 = 1", COMPACT):
            server.sql(ON_WORKERS + sql)
        left = [(id, 0 if id % 5 == 1 else v) for id, v in sorted(MERGED.items()) if id % 5]
        assert as_pyiceberg_reads(server, minio) == left
        worked = server.query("SELECT DISTINCT worker FROM system.tasks WHERE state = 'succeeded' ORDER BY 1")
        assert worked == [("w1",), ("w2",), ("w3",)]
        assert not server.query("SELECT error FROM system.tasks WHERE attempt > 1")

        # Nothing tells the others that this machine is gone.
        load(server)
        machines[2].unplug()
        server.sql(ON_WORKERS + MERGE)
        assert state_of(server, "w3") == {"state": "lost", "reason": "nothing was heard for 10s"}
        assert "lost" in done_again(server, "w3")
        assert as_pyiceberg_reads(server, minio) == sorted(MERGED.items())
