"""A server that starts and drains real workers. `test_deploy.py` has one scale a Kubernetes workload."""

import os
import signal
from pathlib import Path

import pytest

from interop.harness.catalog import wait_until
from interop.harness.cli import Lake, VatnError
from interop.harness.served import served

SCALED = ("--cluster-listen=127.0.0.1:0", "--autoscale=processes", "--worker-flag=--slots=1")
TOTAL = "SELECT sum(id) FROM t"


def workers(server):
    """The process ids of the server's children."""
    lists = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    return [int(pid) for children in lists for pid in children.read_text().split()]


def active(server):
    return [name for (name,) in server.query("SELECT name FROM system.workers WHERE state = 'active'")]


def events(server):
    return server.sql("SELECT * FROM system.scaling_events ORDER BY decided_at")


def has_ended(pid):
    status = Path(f"/proc/{pid}/status")
    return not status.exists() or "zombie" in status.read_text()


def test_workers_come_with_the_load_and_go_with_it(tmp_path):
    with served(Lake(tmp_path), *SCALED, "--cooldown=3s") as server:
        server.sql("CREATE TABLE t AS SELECT id FROM range(1000)")
        assert server.query(TOTAL) == [(499_500,)]
        assert (workers(server), events(server)) == ([], [])

        def runs_on_a_worker():
            assert server.query(f"SET cluster_threshold = 0; {TOTAL}") == [(499_500,)]
            return server.query("SELECT count(*) FROM system.tasks") != [(0,)]

        wait_until("a statement runs on a worker", runs_on_a_worker)
        wait_until("the worker has gone", lambda: not workers(server))
        assert server.query("SELECT DISTINCT name, state FROM system.workers") == [("local-1", "left")]
        first, *_, last = events(server)
        assert (first["from_workers"], first["to_workers"], first["rule"]) == (0, 1, "default")
        assert first["reason"] == "there is work for a cluster, and no worker"
        assert (last["to_workers"], last["reason"], last["error"]) == (0, "there is no work", None)
        with pytest.raises(VatnError, match="no worker"):
            server.sql(f"SET execution = 'cluster'; {TOTAL}")


@pytest.mark.full
def test_a_rule_is_bounded_and_a_dead_worker_is_replaced(tmp_path):
    with served(Lake(tmp_path), *SCALED, "--min-workers=1", "--max-workers=2") as server:
        wait_until("the minimum runs", lambda: active(server) == ["local-1"])
        server.sql("CREATE SCALING RULE always KEEP 5 WORKERS FROM '00:00' TO '24:00'")
        wait_until("the maximum runs", lambda: len(active(server)) == 2)
        assert events(server)[-1]["reason"] == "these are its hours; it asks for 5, and the maximum is 2"
        dead = workers(server)[0]
        os.kill(dead, signal.SIGKILL)
        wait_until("it is replaced", lambda: dead not in workers(server) and len(active(server)) == 2)
        assert ["SIGKILL" in event["error"] for event in events(server) if event["error"]] == [True]
        server.sql("DROP SCALING RULE always")
        wait_until("one has drained", lambda: len(workers(server)) == 1)
        (last,) = workers(server)
        assert server.stop() == 0
        assert has_ended(last)


@pytest.mark.full
def test_workers_do_not_outlive_a_killed_server(tmp_path):
    with served(Lake(tmp_path), *SCALED, "--min-workers=1") as server:
        wait_until("a worker runs", lambda: active(server))
        (orphan,) = workers(server)
        server.kill()
        wait_until("it has ended", lambda: has_ended(orphan))


@pytest.mark.full
def test_a_worker_that_cannot_start_is_reported(tmp_path):
    with served(Lake(tmp_path), *SCALED, "--min-workers=1", "--worker-flag=--wings=2") as server:
        wait_until("it is recorded", lambda: any(event["error"] for event in events(server)))
        assert "local-1 has ended (exit status: 2)" in events(server)[1]["error"]
        assert "--wings" in server.log()
