"""A real HDFS: two NameNodes that fail over, a DataNode, and Hadoop's own client to check with."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from interop.harness import jvm
from interop.harness.servers import free_port

_SERVICE = "lake"
_PRINCIPAL = "hdfs/localhost"
_OF_SERVERS = {
    "dfs.namenode.fs-limits.min-block-size": "0",
    "dfs.namenode.safemode.extension": "0",
    "dfs.heartbeat.interval": "1",
    "dfs.ha.tail-edits.period": "1",
}


def _site(properties: Mapping[str, str]) -> str:
    lines = (
        f"<property><name>{name}</name><value>{escape(value)}</value></property>"
        for name, value in properties.items()
    )
    return "\n".join(["<configuration>", *lines, "</configuration>"])


class Hdfs:
    """Paths are absolute, as in `/warehouse/t`. `user` is the superuser, and anyone may write in `/`."""

    url = f"hdfs://{_SERVICE}"

    def __init__(self, java: Any, folder: Path, security: Mapping[str, str]) -> None:
        self.conf_dir = folder / "conf"
        self._java = java.jvm
        self._hadoop = java.jvm.org.apache.hadoop
        self._ports = [free_port(), free_port()]
        self._security = security
        self._active = 0

        topology = self._hadoop.hdfs.MiniDFSNNTopology
        service = topology.NSConf(_SERVICE)
        for number, port in enumerate(self._ports):
            service.addNN(topology.NNConf(f"nn{number}").setIpcPort(port))
        builder = self._hadoop.hdfs.MiniDFSCluster.Builder(
            self._configuration({**_OF_SERVERS, **security}), self._java.java.io.File(str(folder / "data"))
        )
        self._cluster = builder.nnTopology(topology().addNameservice(service)).numDataNodes(1).build()
        self._cluster.waitActive()
        self._cluster.transitionToActive(0)

        self._fs = self._hadoop.fs.FileSystem.get(
            self._java.java.net.URI(self.url), self._configuration(self.properties())
        )
        self.user: str = self._hadoop.security.UserGroupInformation.getCurrentUser().getShortUserName()
        self.make_folder("/", self.user, "777")
        self.conf_dir.mkdir()
        (self.conf_dir / "core-site.xml").write_text(_site({"fs.defaultFS": self.url}), encoding="utf-8")
        (self.conf_dir / "hdfs-site.xml").write_text(_site(self.properties()), encoding="utf-8")

    def _configuration(self, properties: Mapping[str, str]) -> Any:
        configuration = self._hadoop.hdfs.HdfsConfiguration()
        for name, value in properties.items():
            configuration.set(name, value)
        return configuration

    def _path(self, path: str) -> Any:
        return self._hadoop.fs.Path(path.removeprefix(self.url) or "/")

    def name_nodes(self) -> list[str]:
        return [f"127.0.0.1:{port}" for port in self._ports]

    def active_url(self) -> str:
        return f"hdfs://{self.name_nodes()[self._active]}"

    def standby_url(self) -> str:
        return f"hdfs://{self.name_nodes()[1 - self._active]}"

    def properties(self) -> dict[str, str]:
        """What any of Hadoop's clients needs to reach `url`."""
        provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
        addresses = enumerate(self.name_nodes())
        return {
            "dfs.nameservices": _SERVICE,
            f"dfs.ha.namenodes.{_SERVICE}": "nn0,nn1",
            **{f"dfs.namenode.rpc-address.{_SERVICE}.nn{number}": address for number, address in addresses},
            f"dfs.client.failover.proxy.provider.{_SERVICE}": provider,
            "dfs.replication": "1",
            # So that a file of a test's size has a second block.
            "dfs.blocksize": str(16 << 20),
            **self._security,
        }

    def variables(self) -> dict[str, str]:
        return {"HADOOP_CONF_DIR": str(self.conf_dir), "HADOOP_USER_NAME": self.user}

    def files(self, path: str) -> dict[str, int]:
        """The size of each file below a folder, by path."""
        found: dict[str, int] = {}
        if self.exists(path):
            entries = self._fs.listStatus(self._path(path))
            for entry in entries:
                name = entry.getPath().toUri().getPath()
                found.update(self.files(name) if entry.isDirectory() else {name: entry.getLen()})
        return found

    def exists(self, path: str) -> bool:
        return bool(self._fs.exists(self._path(path)))

    def owner(self, path: str) -> str:
        return str(self._fs.getFileStatus(self._path(path)).getOwner())

    def read(self, path: str) -> bytes:
        with contextlib.closing(self._fs.open(self._path(path))) as stream:
            return bytes(stream.readAllBytes())

    def write(self, path: str, content: bytes) -> None:
        with self.writing(path, content):
            pass

    @contextlib.contextmanager
    def writing(self, path: str, content: bytes) -> Iterator[None]:
        """Enters with the content on the DataNode, and the file still open."""
        with contextlib.closing(self._fs.create(self._path(path))) as stream:
            stream.write(content, 0, len(content))
            stream.hflush()
            yield

    def delete(self, path: str) -> None:
        self._fs.delete(self._path(path), True)

    def make_folder(self, path: str, owner: str, mode: str) -> None:
        self._fs.mkdirs(self._path(path))
        self._fs.setOwner(self._path(path), owner, "supergroup")
        self._fs.setPermission(self._path(path), self._hadoop.fs.permission.FsPermission(mode))

    def limit_names(self, path: str, most: int) -> None:
        """Gives a folder a quota of files and folders, itself included."""
        unchanged = 2**63 - 1
        self._fs.setQuota(self._path(path), most, unchanged)

    def fail_over(self) -> None:
        self._cluster.transitionToStandby(self._active)
        self._active = 1 - self._active
        self._cluster.transitionToActive(self._active)

    @contextlib.contextmanager
    def without_the_active_name_node(self) -> Iterator[None]:
        """Stops it, and lets the other take over. It comes back as the standby."""
        stopped, self._active = self._active, 1 - self._active
        self._cluster.shutdownNameNode(stopped)
        self._cluster.transitionToActive(self._active)
        try:
            yield
        finally:
            self._cluster.restartNameNode(stopped)


@contextlib.contextmanager
def hdfs() -> Iterator[Hdfs]:
    with tempfile.TemporaryDirectory(prefix="vatn-hdfs-") as folder, jvm.gateway("hadoop") as java:
        yield Hdfs(java, Path(folder), {})


@contextlib.contextmanager
def kerberized() -> Iterator[tuple[Hdfs, dict[str, str]]]:
    """A cluster that wants tickets and encrypts its traffic, and the variables with which `vatn` signs in."""
    with tempfile.TemporaryDirectory(prefix="vatn-hdfs-") as name, jvm.gateway("hadoop") as java:
        folder, file = Path(name), java.jvm.java.io.File
        mini_kdc = java.jvm.org.apache.hadoop.minikdc.MiniKdc
        kdc = mini_kdc(mini_kdc.createConf(), file(name))
        kdc.setTransport("UDP")
        kdc.start()
        keytab, principals = folder / "all.keytab", java.new_array(java.jvm.java.lang.String, 2)
        principals[0], principals[1] = _PRINCIPAL, "vatn"
        kdc.createPrincipal(file(str(keytab)), principals)
        security = {
            "hadoop.security.authentication": "kerberos",
            "hadoop.rpc.protection": "privacy",
            "dfs.data.transfer.protection": "privacy",
            "dfs.encrypt.data.transfer.cipher.suites": "AES/CTR/NoPadding",
            "dfs.block.access.token.enable": "true",
            "ignore.secure.ports.for.testing": "true",
        }
        for server in ("namenode", "datanode"):
            security[f"dfs.{server}.keytab.file"] = str(keytab)
            security[f"dfs.{server}.kerberos.principal"] = f"{_PRINCIPAL}@{kdc.getRealm()}"
        cluster = Hdfs(java, folder, security)
        variables = {
            "HADOOP_CONF_DIR": str(cluster.conf_dir),
            "HADOOP_KERBEROS_PRINCIPAL": f"vatn@{kdc.getRealm()}",
            "HADOOP_KERBEROS_KEYTAB": str(keytab),
            "KRB5_CONFIG": str(kdc.getKrb5conf().getPath()),
            "KRB5CCNAME": f"FILE:{folder / 'no-tickets'}",
        }
        yield cluster, variables
