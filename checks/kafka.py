"""Apache Kafka on loopback: one broker that is its own controller."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

HOST = "127.0.0.1"
BROKER = "org.apache.kafka:kafka_2.13:4.4.0"
USER, PASSWORD = "reader", "s3cret-of-the-reader"
START_SECONDS = 120
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>checks</groupId><artifactId>kafka</artifactId><version>1</version>
<dependencies><dependency>
<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
</dependency></dependencies></project>"""
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"


def jars(cache: Path, artifact: str) -> Path:
    """The folder of a Maven artifact and of all that it needs."""
    group, name, version = artifact.split(":")
    folder = cache / f"{name}-{version}"
    if not (folder / "jars").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "pom.xml").write_text(POM.format(group, name, version))
        copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=new"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], cwd=folder, check=True)
        (folder / "new").rename(folder / "jars")
    return folder / "jars"


@dataclass
class Broker:
    """Listens at `address` without a login, and at `secure_address` with TLS and SCRAM."""

    jars: Path
    folder: Path
    ports: list[int]
    process: subprocess.Popen[bytes] = field(init=False)

    @property
    def address(self) -> str:
        return f"{HOST}:{self.ports[0]}"

    @property
    def secure_address(self) -> str:
        return f"{HOST}:{self.ports[1]}"

    @property
    def certificate(self) -> Path:
        return self.folder / "broker.pem"

    def java(self, *arguments: str) -> list[str]:
        return ["java", "-Xmx512m", "-cp", f"{self.jars}/*", *arguments]

    def set_up(self) -> None:
        store = ["-keystore", "broker.p12", "-storepass", "broker", "-alias", "broker"]
        name = ["-dname", "CN=broker", "-ext", f"SAN=ip:{HOST}"]
        controller = f"{HOST}:{self.ports[2]}"
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,"
            "CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            "broker.session.timeout.ms": 2000,
            "broker.heartbeat.interval.ms": 500,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": SCRAM,
            "ssl.keystore.location": "broker.p12",
            "ssl.keystore.password": "broker",
        }
        text = "".join(f"{key}={value}\n" for key, value in properties.items())
        (self.folder / "server.properties").write_text(text)
        login = f"SCRAM-SHA-256=[name={USER},password={PASSWORD}]"
        format_storage = ["format", "-t", "A" * 21 + "g", "-c", "server.properties", "-S", login]
        for command in [
            ["keytool", "-genkeypair", "-keyalg", "EC", *store, *name],
            ["keytool", "-exportcert", "-rfc", "-file", self.certificate.name, *store],
            self.java("kafka.tools.StorageTool", *format_storage),
        ]:
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            command = self.java("kafka.Kafka", "server.properties")
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.ports[0])) == 0:
                    return
            time.sleep(0.2)
        self.kill()
        raise RuntimeError(f"Kafka did not start:\n{(self.folder / 'log').read_text()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def broker(cache: Path, ports: list[int]) -> Iterator[Broker]:
    """`ports` are three free ones. The broker's jars are kept in `cache`."""
    with TemporaryDirectory() as folder:
        server = Broker(jars(cache, BROKER), Path(folder), ports)
        server.set_up()
        server.start()
        try:
            yield server
        finally:
            server.kill()
