"""A real Kubernetes API server on etcd. It has no nodes or controllers, so it only stores objects."""

import contextlib
import json
import secrets
import ssl
import subprocess
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interop.harness.certificates import self_signed
from interop.harness.environment import tool
from interop.harness.servers import free_port, serve

NAMESPACE = "data"


@dataclass(frozen=True)
class Kubernetes:
    folder: Path
    port: int
    certificate: Path

    def run(self, program: str, *args: str | Path) -> str:
        """`kubectl` or `helm`, as the cluster's administrator. A warning counts as a failure."""
        command: list[str | Path] = [
            tool("kubernetes") / "bin" / program,
            "--kubeconfig",
            self.folder / "kubeconfig",
        ]
        done = subprocess.run(
            [*command, *args], env={"HOME": str(self.folder)}, capture_output=True, text=True, check=False
        )
        if done.returncode != 0 or done.stderr:
            raise OSError(done.stderr)
        return done.stdout

    def get(self, name: str) -> Any:
        return json.loads(self.run("kubectl", "get", name, "--output=json"))

    def variables_of(self, account: str) -> dict[str, str]:
        """What lets a process act as a pod with that service account."""
        files = self.folder / account
        files.mkdir(exist_ok=True)
        (files / "token").write_text(self.run("kubectl", "create", "token", account))
        (files / "ca.crt").write_text(self.certificate.read_text())
        (files / "namespace").write_text(NAMESPACE)
        return {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.port),
            "VATN_KUBERNETES_ACCOUNT": str(files),
        }


@contextlib.contextmanager
def kubernetes(folder: Path) -> Iterator[Kubernetes]:
    programs, token = tool("kubernetes") / "bin", secrets.token_hex(16)
    certificate, key = self_signed(folder, "basicConstraints=CA:FALSE")
    cluster = Kubernetes(folder, free_port(), certificate)
    url, store = f"https://127.0.0.1:{cluster.port}", f"http://127.0.0.1:{free_port()}"
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch(0o600)
    settings = {
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
        "users": [{"name": "it", "user": {"token": token}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": NAMESPACE}}],
        "current-context": "it",
    }
    (folder / "kubeconfig").write_text(json.dumps(settings))
    etcd = [f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://127.0.0.1:{free_port()}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    api = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": cluster.port,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-cluster-ip-range": "10.0.0.0/24",
        "service-account-issuer": url,
        "service-account-key-file": certificate,
        "service-account-signing-key-file": key,
    }

    def is_ready() -> None:
        request = urllib.request.Request(f"{url}/readyz", headers={"Authorization": f"Bearer {token}"})
        urllib.request.urlopen(
            request, timeout=5, context=ssl.create_default_context(cafile=certificate)
        ).close()

    with (
        serve([programs / "etcd", *etcd], {}, lambda: urllib.request.urlopen(f"{store}/health").close()),
        serve([programs / "kube-apiserver", *(f"--{k}={v}" for k, v in api.items())], {}, is_ready),
    ):
        cluster.run("kubectl", "create", "namespace", NAMESPACE)
        cluster.run("kubectl", "label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted")
        yield cluster
