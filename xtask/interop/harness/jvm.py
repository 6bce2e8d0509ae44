"""Java processes for the peers, sized for tables of a few rows."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

from interop.harness.environment import tool

# The optimising compiler and a parallel collector would cost more than they save.
OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


@contextlib.contextmanager
def gateway(
    jars: str, *options: str, tuning: Sequence[str] = OPTIONS, more_jars: Sequence[Path] = ()
) -> Iterator[Any]:
    """A JVM with the jars of that tool, which ends with this process at the latest."""
    with tempfile.TemporaryDirectory(prefix=f"vatn-{jars}-") as folder:
        port, token, process = launch_gateway(
            classpath=os.pathsep.join(map(str, [tool(jars) / "*", *more_jars])),
            javaopts=["-Xmx1g", *tuning, f"-Djava.io.tmpdir={folder}", *options],
            die_on_exit=True,
            enable_auth=True,
            cwd=folder,
            return_proc=True,
        )
        parameters = GatewayParameters(port=port, auth_token=token, auto_convert=True)
        java = JavaGateway(gateway_parameters=parameters, java_process=process)
        try:
            yield java
        finally:
            java.close()
            process.kill()
            process.wait()
