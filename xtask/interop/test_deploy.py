"""The files of `deploy/`. With no container engine, their commands run as local processes."""

import contextlib
import json
import os
import re
import subprocess
import urllib.request

import pytest

from interop.harness.catalog import wait_until
from interop.harness.cli import Lake
from interop.harness.environment import WORKSPACE, binary, tool
from interop.harness.kubernetes import kubernetes
from interop.harness.served import served
from interop.harness.servers import free_port, serve

pytestmark = pytest.mark.full

DEPLOY = WORKSPACE / "deploy"
ON_WORKERS = "CREATE TABLE t AS SELECT id FROM range(100); SET execution = 'cluster'; SELECT sum(id) FROM t"


class Host:
    """Puts containers' addresses on loopback, and their folders in one of the test's."""

    def __init__(self, folder):
        self.folder, self.ports = folder, {}

    def address(self, port):
        return f"127.0.0.1:{self.ports.setdefault(port, free_port())}"

    def local(self, words):
        words = [re.sub("/var/lib/vatn|/run/vatn", str(self.folder), word) for word in words]
        return [re.sub(r"(?<==)[\w.-]+:(\d+)", lambda found: self.address(found[1]), word) for word in words]


def fetch(url):
    with urllib.request.urlopen(url, timeout=10) as response:
        return response.read().decode()


def active(server):
    return server.query("SELECT name FROM system.workers WHERE state = 'active'")


def test_the_images_files_exist_and_its_command_serves(tmp_path):
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    copied = re.findall(r"^COPY (?!--from)(\S+)", dockerfile, re.MULTILINE)
    assert len(copied) == 2
    assert all((WORKSPACE / path).exists() for path in copied)
    (rust,) = re.findall(r"^FROM rust:([\d.]+)", dockerfile, re.MULTILINE)
    assert f'rust-version = "{rust}"' in (WORKSPACE / "Cargo.toml").read_text()
    verb, *flags = json.loads(dockerfile.rpartition("\nCMD ")[2])
    assert verb == "serve"
    with served(Lake(tmp_path), *Host(tmp_path).local(flags)) as server:
        assert server.query("SELECT 1") == [(1,)]


def test_the_compose_files_services_make_a_cluster(tmp_path, minio, postgres):
    command = [tool("compose") / "bin/docker-compose", "--file", DEPLOY / "compose.yaml", "config"]
    bare = subprocess.run([*command, "--quiet"], env={}, capture_output=True, text=True, check=False)
    assert "put it in deploy/.env" in bare.stderr
    secrets = {"POSTGRES_PASSWORD": "p", "MINIO_PASSWORD": minio.secret, "VATN_SECRET_KEY": "k" * 48}
    services = json.loads(subprocess.check_output([*command, "--format=json"], env=secrets))["services"]
    assert services["setup"]["environment"] == services["server"]["environment"]
    assert "environment" not in services["worker"]

    host = Host(tmp_path)
    variables = services["server"]["environment"] | {
        "VATN_CATALOG_URL": postgres.fresh().url,
        "AWS_ENDPOINT_URL": minio.endpoint,
        "AWS_ACCESS_KEY_ID": minio.key,
    }
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/vatn").symlink_to(binary())
    image = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "VATN_LAKE": str(tmp_path / "of-setup")}

    def entrypoint(service):
        return [word.replace("$$", "$") for word in host.local(services[service]["entrypoint"])]

    for _ in range(2):
        subprocess.run(entrypoint("setup"), env=os.environ | image | variables, check=True)
    with (
        served(Lake(tmp_path / "lake", variables), *host.local(services["server"]["command"][1:])) as server,
        serve(entrypoint("worker"), image, lambda: None),
    ):
        wait_until("the worker has joined", lambda: active(server))
        assert server.query(ON_WORKERS) == [(4950,)]
        assert sum("worker" in row for row in server.query("SELECT * FROM system.tokens")) == 1


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


def helm(cluster, release, *settings):
    usual = ["image=vatn", f"warehouse=s3://lake/{release}"]
    values = [f"--set={one}" for one in (*usual, *settings)]
    return cluster.run("helm", "upgrade", "--install", release, DEPLOY / "helm/vatn", *values)


def container(cluster, workload):
    return cluster.get(workload)["spec"]["template"]["spec"]["containers"][0]


def test_the_chart_takes_its_options_and_refuses_wrong_ones(cluster):
    helm(cluster, "fixed", "autoscaling.enabled=false", "workers.replicas=3", "server.tlsSecret=tls")
    assert cluster.get("statefulset/fixed-worker")["spec"]["replicas"] == 3
    server = container(cluster, "deployment/fixed-server")
    assert server["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert not any("autoscale" in flag for flag in server["args"])
    for setting, words in [("warehouse=", "set warehouse"), ("workers.slot=2", "slot")]:
        with pytest.raises(OSError, match=words):
            helm(cluster, "wrong", setting)


def test_the_charts_server_scales_its_workers(cluster, tmp_path, minio, postgres):
    settings = ("autoscaling.cooldown=1s", "workers.cacheSize=64MB")
    assert "JOIN CLUSTER" in helm(cluster, "lake", *settings)
    host, pod = Host(tmp_path), container(cluster, "deployment/lake-server")
    variables = {one["name"]: one["value"] for one in pod["env"] if "value" in one}
    variables |= minio.variables() | cluster.variables_of("lake-server")
    lake = Lake(tmp_path / "lake", variables | {"VATN_CATALOG_URL": postgres.fresh().url})

    def replicas():
        return cluster.get("statefulset/lake-worker")["spec"]["replicas"]

    with served(lake, *host.local(pod["args"][1:])) as server:
        wait_until("it has scaled to zero", lambda: replicas() == 0)
        server.sql("CREATE SCALING RULE always KEEP 3 WORKERS")
        wait_until("it has scaled up", lambda: replicas() == 3)
        helm(cluster, "lake", *settings, "workers.slots=2")
        assert replicas() == 3

        server.sql("CREATE USER worker; GRANT JOIN CLUSTER ON LAKE TO worker")
        pod = container(cluster, "statefulset/lake-worker")
        words = [word.replace("$(POD_NAME)", "lake-worker-0") for word in host.local(pod["args"])]
        ready = f"http://{host.address('7072')}{pod['readinessProbe']['httpGet']['path']}"
        with serve([binary(), *words], {"VATN_TOKEN": server.token_for("worker")}, lambda: fetch(ready)):
            assert active(server) == [("lake-worker-0",)]
            assert server.query(ON_WORKERS) == [(4950,)]

        cluster.run("kubectl", "delete", "rolebinding/lake-server")
        server.sql("DROP SCALING RULE always")
        failures = "SELECT error FROM system.scaling_events WHERE error IS NOT NULL"
        wait_until("the refusal is recorded", lambda: server.query(failures))
        assert "is forbidden" in server.query(failures)[0][0]
        helm(cluster, "lake", *settings)
        wait_until("it has scaled down again", lambda: replicas() == 0)


def test_prometheus_loads_the_rules_and_finds_their_metrics(tmp_path):
    rules, url = DEPLOY / "prometheus/alerts.yaml", f"127.0.0.1:{free_port()}"

    def ask(path):
        return json.loads(fetch(f"http://{url}/api/v1/{path}"))["data"]

    def holding():
        return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(served(Lake(tmp_path / "lake"), "--cluster-listen=127.0.0.1:0"))
        target = {"targets": [server.url.removeprefix("http://")]}
        job = {"job_name": "vatn", "authorization": {"credentials": server.token}, "static_configs": [target]}
        every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings = {"global": every, "rule_files": [str(rules)], "scrape_configs": [job]}
        (tmp_path / "prometheus.yaml").write_text(json.dumps(settings))
        command = [tool("prometheus") / "bin/prometheus", f"--config.file={tmp_path}/prometheus.yaml"]
        command += [f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={url}"]
        stack.enter_context(serve(command, {}, lambda: ask("rules")))

        wait_until("it has scraped", lambda: "vatn_build_info" in ask("label/__name__/values"))
        page = urllib.request.Request(
            f"{server.url}/metrics", headers={"Authorization": f"Bearer {server.token}"}
        )
        served_names = set(re.findall(r"# TYPE (\w+)", fetch(page)))
        assert set(re.findall(r"vatn_\w+", rules.read_text())) <= served_names
        assert holding() == set()

        server.sql("CREATE TABLE t AS SELECT id FROM range(100)")
        large = "SET cluster_threshold = 0; SELECT sum(id) FROM t"
        wait_until("workers are missed", lambda: server.sql(large) and "VatnNoWorkers" in holding())
        server.stop()
        wait_until("the server is missed", lambda: "VatnServerDown" in holding())
        (group,) = ask("rules")["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
