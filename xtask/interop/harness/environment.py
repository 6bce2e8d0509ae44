"""What `cargo xtask` tells the Python code, and what that code keeps from its children."""

import functools
import os
import signal
import subprocess
from pathlib import Path

WORKSPACE = Path(__file__).parents[3]

_CLOUD_PREFIXES = (
    "AWS_",
    "AZURE_",
    "AZURITE_",
    "GOOGLE_",
    "HADOOP_",
    "KRB5",
    "MINIO_",
    "OPENLINEAGE_",
    "PYICEBERG_",
    "PG",
)


def _path(variable: str) -> Path:
    if variable not in os.environ:
        raise RuntimeError(f"{variable} is not set; run this through `cargo xtask`")
    return Path(os.environ[variable])


def binary() -> Path:
    return _path("VATN_BIN")


def cached(name: str) -> Path:
    """A folder of the cache, for what is generated."""
    return _path("VATN_CACHE") / name


@functools.cache
def tool(name: str) -> Path:
    """The folder of a tool that `src/tools.rs` pins, which is installed first if need be."""
    done = subprocess.run([_path("VATN_XTASK"), "tool", name], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stdout + done.stderr)
    return cached(name)


def fixtures_folder() -> Path | None:
    return _path("VATN_FIXTURES") if os.environ.get("VATN_FIXTURES") else None


def isolate() -> None:
    """Hides the developer's own lake and cloud accounts from this process and its children."""
    kept = {"VATN_BIN", "VATN_CACHE", "VATN_CHROMIUM", "VATN_FIXTURES", "VATN_XTASK"}
    for name in list(os.environ):
        if name.startswith((*_CLOUD_PREFIXES, "VATN_")) and name not in kept:
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1",
        no_proxy="127.0.0.1",
    )


def unwind_on_signals() -> None:
    """Treats a request to end like Ctrl-C, so that whatever was started is stopped."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
