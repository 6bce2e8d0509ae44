"""One Kafka broker in KRaft mode, which can stop and come back on the same ports with the same topics."""

import base64
import contextlib
import itertools
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from interop.harness import jvm
from interop.harness.certificates import self_signed
from interop.harness.environment import tool
from interop.harness.servers import free_port, serve

# A key and a value, of which either may be missing.
Message = tuple[str | bytes | None, str | bytes | None]

_PATIENCE_SECONDS = 120
_PROTOCOLS = {
    "PLAIN": "PLAINTEXT",
    "SASL": "SASL_PLAINTEXT",
    "TLS": "SSL",
    "SASLTLS": "SASL_SSL",
    "MUTUAL": "SSL",
    "CONTROLLER": "PLAINTEXT",
}
_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_SETTINGS = {
    "node.id": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAIN",
    "listener.security.protocol.map": ",".join(map(":".join, _PROTOCOLS.items())),
    "sasl.enabled.mechanisms": ",".join(("PLAIN", *_SCRAM)),
    "ssl.keystore.type": "PEM",
    "ssl.truststore.type": "PEM",
    "listener.name.mutual.ssl.client.auth": "required",
    "auto.create.topics.enable": "false",
    # Messages may bear any time, and go only when a test deletes them.
    "log.retention.ms": "-1",
    "log.message.timestamp.after.max.ms": str(2**63 - 1),
    "log.cleaner.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    # A broker that was killed may register again only once its old session has lapsed.
    "broker.heartbeat.interval.ms": "1000",
    "broker.session.timeout.ms": "6000",
}


class Kafka:
    """`plain`, `sasl`, `tls`, `sasl_tls` and `mutual_tls` are the addresses of its listeners.

    SASL takes `user` and `password` by PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. Clients of TLS must trust
    `certificate`, and `mutual_tls` wants them to show that same certificate, with `key`.
    """

    def __init__(self, folder: Path, java_options: Sequence[str]) -> None:
        addresses = {name: f"127.0.0.1:{port}" for name, port in zip(_PROTOCOLS, _ports(), strict=False)}
        self.plain, self.sasl, self.tls, self.sasl_tls, self.mutual_tls, _ = addresses.values()
        self.user, self.password = "vatn", secrets.token_hex(16)
        self.certificate, self.key = self_signed(folder)
        self._java = ["java", *java_options, f"-Djava.io.tmpdir={folder}", "-cp", str(tool("kafka") / "*")]
        self._java.append("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        self._settings = folder / "server.properties"
        self._running = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._names = itertools.count()
        self._format(folder, addresses)

    def _format(self, folder: Path, addresses: dict[str, str]) -> None:
        (folder / "keystore.pem").write_text(self.key.read_text() + self.certificate.read_text())
        listeners = [f"{name}://{address}" for name, address in addresses.items()]
        settings = {
            **_SETTINGS,
            "log.dirs": folder / "data",
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(listeners),
            "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
            "ssl.keystore.location": folder / "keystore.pem",
            "ssl.truststore.location": self.certificate,
        }
        modules = {"plain": f'plain.PlainLoginModule required user_{self.user}="{self.password}";'}
        modules |= {mechanism.lower(): "scram.ScramLoginModule required;" for mechanism in _SCRAM}
        for listener, (mechanism, module) in itertools.product(("sasl", "sasltls"), modules.items()):
            name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
            settings[name] = f"org.apache.kafka.common.security.{module}"
        self._settings.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        cluster = base64.urlsafe_b64encode(b"vatn" + secrets.token_bytes(12)).decode().rstrip("=")
        command = [*self._java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", str(self._settings)]
        for mechanism in _SCRAM:
            command += ["--add-scram", f"{mechanism}=[name={self.user},password={self.password}]"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"cannot format Kafka's folder:\n{done.stdout}{done.stderr}")

    def start(self) -> None:
        """Returns once every partition is served."""
        command = [*self._java, "kafka.Kafka", str(self._settings)]
        self._process = self._running.enter_context(serve(command, {}, self._probe))

    def stop(self, *, kill: bool = False) -> None:
        if kill and self._process:
            self._process.kill()
        self._running.close()

    @contextlib.contextmanager
    def down(self, *, kill: bool = False) -> Iterator[None]:
        """The broker is away inside the block, and back after it, however it ends."""
        self.stop(kill=kill)
        try:
            yield
        finally:
            self.start()

    def _probe(self) -> None:
        host, _, port = self.plain.partition(":")
        socket.create_connection((host, int(port))).close()
        try:
            cluster = self.admin().list_topics(timeout=5)
        except KafkaException as error:
            raise OSError(error) from error
        leaders = (one.leader for topic in cluster.topics.values() for one in topic.partitions.values())
        if not cluster.brokers or -1 in leaders:
            raise OSError("a partition has no leader yet")

    def _client(self, settings: dict[str, Any] | None = None) -> dict[str, Any]:
        return {"bootstrap.servers": self.plain, "log_level": 0, **(settings or {})}

    def admin(self) -> Any:
        """Keep it in a variable while its futures are awaited."""
        return AdminClient(self._client())

    def producer(self, settings: dict[str, Any] | None = None) -> Any:
        """Idempotent, so that the broker's restart neither repeats nor reorders a message."""
        return Producer(self._client({"enable.idempotence": True, **(settings or {})}))

    def topic(self, partitions: int = 1, name: str = "", settings: dict[str, str] | None = None) -> str:
        """Creates a topic, by default of a new name."""
        name = name or f"topic-{next(self._names)}"
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, 1, config=settings or {})])[name].result()
        self._await_partitions(name, partitions)
        return name

    def add_partitions(self, topic: str, total: int) -> None:
        admin = self.admin()
        admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        self._await_partitions(topic, total)

    def delete_topic(self, topic: str) -> None:
        admin = self.admin()
        admin.delete_topics([topic])[topic].result()
        self._await_partitions(topic, 0)

    def delete_before(self, topic: str, partition: int, offset: int) -> None:
        """Does what retention would."""
        admin = self.admin()
        for outcome in admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            outcome.result()

    def _await_partitions(self, topic: str, count: int) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(KafkaException):
                if len(self.ends(topic)) == count:
                    return
            time.sleep(0.05)
        raise RuntimeError(f"{topic} never came to have {count} partitions")

    def ends(self, topic: str) -> list[int]:
        """For each partition, the offset that its next message will have."""
        admin = self.admin()
        found = admin.list_topics(timeout=_PATIENCE_SECONDS).topics.get(topic)
        wanted = [TopicPartition(topic, number) for number in sorted(found.partitions if found else ())]
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        ends = admin.list_offsets(dict.fromkeys(wanted, latest)) if wanted else {}
        return [ends[partition].result().offset for partition in wanted]

    def produce(self, topic: str, messages: Iterable[Message], **each: Any) -> None:
        """Returns once the broker has them all. `each` may give a `partition`, `timestamp` or `headers`."""
        failures: list[object] = []
        reports = {"on_delivery": lambda error, _: failures.append(error), "delivery.report.only.error": True}
        producer = self.producer({**reports, "message.max.bytes": 1 << 28})
        for key, value in messages:
            while True:
                try:
                    producer.produce(topic, value, key, **each)
                    break
                except BufferError:
                    producer.poll(0.05)
        if producer.flush(_PATIENCE_SECONDS) or failures:
            raise RuntimeError(f"{topic} did not take every message: {failures[:3]}")

    def consume(self, topic: str) -> list[Any]:
        """Every committed message that the topic holds, as confluent-kafka's `Message`s."""
        unread = set(range(len(self.ends(topic))))
        settings = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        messages = []
        with contextlib.closing(Consumer(self._client({**settings, "auto.offset.reset": "earliest"}))) as one:
            one.assign([TopicPartition(topic, number, 0) for number in unread])
            while unread:
                message = one.poll(_PATIENCE_SECONDS)
                if message is None:
                    raise RuntimeError(f"{topic} did not come to its end")
                if (error := message.error()) is None:
                    messages.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread -= {message.partition()}
                else:
                    raise KafkaException(error)
        return messages


def _ports() -> Iterator[int]:
    """Free ports, no two alike."""
    seen = set()
    while True:
        if (port := free_port()) not in seen:
            seen.add(port)
            yield port


@contextlib.contextmanager
def kafka(java_options: Sequence[str] = (*jvm.OPTIONS, "-Xmx512m")) -> Iterator[Kafka]:
    with tempfile.TemporaryDirectory(prefix="vatn-kafka-") as folder:
        broker = Kafka(Path(folder), java_options)
        try:
            broker.start()
            yield broker
        finally:
            broker.stop(kill=True)
