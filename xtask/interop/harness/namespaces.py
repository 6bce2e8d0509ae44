"""Network namespaces on one switch, which stand in for machines. They take Linux, root and `ip`."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass


class RefusedError(Exception):
    """This machine does not let the tests make a network."""


@dataclass(frozen=True)
class Machine:
    namespace: str
    address: str
    link: str

    def unplug(self) -> None:
        _ip(f"-n {self.namespace} link set {self.link} down")

    @property
    def wrapper(self) -> list[str]:
        return ["ip", "netns", "exec", self.namespace]


def _ip(line: str) -> str:
    try:
        done = subprocess.run(["ip", *line.split()], capture_output=True, encoding="utf-8", check=False)
    except FileNotFoundError as error:
        raise RefusedError("there is no ip command") from error
    if done.returncode != 0:
        raise RefusedError(f"ip {line}: {done.stderr.strip()}")
    return done.stdout


@contextlib.contextmanager
def network(machines: int) -> Iterator[tuple[str, list[Machine]]]:
    """Yields this machine's address on a new network, and the others. None of them has a way further."""
    # RFC 2544 keeps 198.18.0.0/15 for tests.
    tag, subnet = f"vatn{os.getpid()}", f"198.18.{os.getpid() % 256}"
    routes = _ip(f"route show table all match {subnet}.0/24") + _ip(f"route show root {subnet}.0/24")
    if any(not route.startswith("default") for route in routes.splitlines()):
        raise RefusedError(f"{subnet}.0/24 is in use")
    with contextlib.ExitStack() as made:

        def add(namespace: str) -> str:
            _ip(f"netns add {namespace}")
            # Its links go with it, and so do their other ends.
            made.callback(_ip, f"netns delete {namespace}")
            return namespace

        switch = add(f"{tag}-switch")
        _ip(f"-n {switch} link add switch type bridge")
        _ip(f"-n {switch} link set switch up")

        def plug(number: int, inside: str) -> str:
            _ip(f"{inside} link add {tag} type veth peer name port{number} netns {switch}")
            _ip(f"-n {switch} link set port{number} master switch up")
            _ip(f"{inside} address add {subnet}.{number}/24 dev {tag}")
            _ip(f"{inside} link set {tag} up")
            return f"{subnet}.{number}"

        here, others = plug(1, ""), []
        for number in range(2, machines + 2):
            namespace = add(f"{tag}-{number}")
            _ip(f"-n {namespace} link set lo up")
            others.append(Machine(namespace, plug(number, f"-n {namespace}"), tag))
        yield here, others
