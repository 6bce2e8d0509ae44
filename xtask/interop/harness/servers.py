"""Real servers on free loopback ports. Each is a context manager that stops what it started."""

import base64
import contextlib
import os
import secrets
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyarrow import fs

from interop.harness.environment import tool

_START_SECONDS = 300
_STOP_SECONDS = 20


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serve(
    command: Sequence[str | Path],
    variables: Mapping[str, str],
    probe: Callable[[], object],
    stop_with: signal.Signals = signal.SIGINT,
    **options: Any,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server, and enters once `probe` no longer raises."""
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **options,
        )
        # Stops the server if this process dies without unwinding, as when a native library aborts.
        watchdog = subprocess.Popen(["sh", "-c", f"read _; kill {server.pid}"], stdin=subprocess.PIPE)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while True:
                try:
                    probe()
                    break
                except OSError as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read()}") from error
                    time.sleep(0.1)
            yield server
        finally:
            watchdog.kill()
            watchdog.communicate()
            server.send_signal(stop_with)
            try:
                server.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()


def files_under(store: Any, prefix: str) -> dict[str, int]:
    """The size of each file below a prefix of a PyArrow file system, by path."""
    found = store.get_file_info(fs.FileSelector(prefix, recursive=True, allow_not_found=True))
    return {entry.path: entry.size for entry in found if entry.is_file}


@dataclass(frozen=True)
class Minio:
    address: str
    secret: str
    key: str = "vatn-tests"
    region: str = "us-east-1"
    bucket: str = "lake"

    @property
    def endpoint(self) -> str:
        return f"http://{self.address}"

    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": self.region,
        }

    def iceberg_properties(self) -> dict[str, str]:
        """For Iceberg's Java and Python libraries, which spell the region differently."""
        return {
            "s3.endpoint": self.endpoint,
            "s3.access-key-id": self.key,
            "s3.secret-access-key": self.secret,
            "s3.path-style-access": "true",
            "s3.region": self.region,
            "client.region": self.region,
        }

    def store(self) -> Any:
        return fs.S3FileSystem(
            endpoint_override=self.endpoint,
            access_key=self.key,
            secret_key=self.secret,
            region=self.region,
            allow_bucket_creation=True,
        )


@contextlib.contextmanager
def minio() -> Iterator[Minio]:
    server = Minio(f"127.0.0.1:{free_port()}", secrets.token_hex(16))
    variables = {
        "MINIO_ROOT_USER": server.key,
        "MINIO_ROOT_PASSWORD": server.secret,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }

    def probe() -> None:
        urllib.request.urlopen(f"{server.endpoint}/minio/health/cluster", timeout=5).close()
        server.store().create_dir(server.bucket)

    with tempfile.TemporaryDirectory(prefix="vatn-minio-") as folder:
        command = [str(tool("minio") / "bin/minio"), "server", f"{folder}/data"]
        with serve(
            [*command, "--address", server.address, "--certs-dir", f"{folder}/certs"], variables, probe
        ):
            yield server


@dataclass(frozen=True)
class Azurite:
    port: int
    key: str
    account: str = "vatntests"
    container: str = "lake"

    def variables(self) -> dict[str, str]:
        return {
            "AZURE_STORAGE_USE_EMULATOR": "true",
            "AZURITE_BLOB_STORAGE_URL": f"http://127.0.0.1:{self.port}",
            "AZURE_STORAGE_ACCOUNT_NAME": self.account,
            "AZURE_STORAGE_ACCOUNT_KEY": self.key,
        }

    def store(self) -> Any:
        address = f"127.0.0.1:{self.port}"
        return fs.AzureFileSystem(
            self.account,
            account_key=self.key,
            blob_storage_authority=address,
            blob_storage_scheme="http",
            dfs_storage_authority=address,
            dfs_storage_scheme="http",
        )


@contextlib.contextmanager
def azurite() -> Iterator[Azurite]:
    server = Azurite(free_port(), base64.b64encode(secrets.token_bytes(32)).decode())
    command = [str(tool("azurite") / "node_modules/.bin/azurite-blob"), "--silent", "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(server.port)]

    def probe() -> None:
        socket.create_connection(("127.0.0.1", server.port)).close()
        server.store().create_dir(server.container)

    with serve(command, {"AZURITE_ACCOUNTS": f"{server.account}:{server.key}"}, probe):
        yield server
