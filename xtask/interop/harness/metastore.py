"""A real Hive Metastore on Derby: Hive 2.3.10, whose server is among the jars of the pinned PySpark."""

import contextlib
import signal
import socket
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyspark

from interop.harness import jvm
from interop.harness.servers import free_port, serve

_SETTINGS = {
    "datanucleus.schema.autoCreateAll": "true",
    # The default pool is not among those jars.
    "datanucleus.connectionPoolingType": "DBCP",
    "hive.metastore.schema.verification": "false",
    # Otherwise it takes a dropped column for a change of the next one's type.
    "hive.metastore.disallow.incompatible.col.type.changes": "false",
}


@dataclass(frozen=True)
class Metastore:
    uri: str
    # Wants SASL, as one with Kerberos does.
    sasl_uri: str
    warehouse: str
    # Hadoop's settings, and the environment, with which a client reaches the warehouse.
    properties: Mapping[str, str]
    variables: Mapping[str, str]


@contextlib.contextmanager
def metastore(
    warehouse: str, properties: Mapping[str, str], variables: Mapping[str, str]
) -> Iterator[Metastore]:
    port, sasl_port = free_port(), free_port()
    with tempfile.TemporaryDirectory(prefix="vatn-metastore-") as folder:
        settings = {
            **properties,
            **_SETTINGS,
            "hive.metastore.warehouse.dir": warehouse,
            "javax.jdo.option.ConnectionURL": f"jdbc:derby:{folder}/derby;create=true",
        }
        jars = Path(pyspark.__file__).parent / "jars/*"
        command = ["java", *jvm.OPTIONS, "-Xmx768m", f"-Djava.io.tmpdir={folder}", "-cp", str(jars)]
        command += [str(Path(__file__).with_name("Metastore.java")), str(port), str(sasl_port)]
        command += [f"{name}={value}" for name, value in settings.items()]

        def probe() -> None:
            socket.create_connection(("127.0.0.1", port)).close()

        with serve(command, variables, probe, signal.SIGKILL, cwd=folder):
            yield Metastore(
                f"thrift://127.0.0.1:{port}",
                f"thrift://127.0.0.1:{sasl_port}",
                warehouse,
                properties,
                variables,
            )
