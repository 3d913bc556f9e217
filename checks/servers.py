"""Object stores on loopback: SeaweedFS for S3, and Azurite for Azure.

As a program, runs its arguments as a command, with both servers named in its environment.
"""

import base64
import hmac
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from hashlib import sha256
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

HOST = "127.0.0.1"
BUCKET = "alluvium"
ACCOUNT = "tester"
REGION = "us-east-1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "alluvium"
SEAWEEDFS_VERSION = "4.18"
# The last release that runs on Node.js 20.
AZURITE_VERSION = "3.35.0"
START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    """Serves one bucket or container, to whoever has `secret`."""

    scheme: str
    port: int
    secret: str

    @property
    def url(self) -> str:
        return f"{self.scheme}://{BUCKET}"

    @property
    def endpoint(self) -> str:
        return f"http://{HOST}:{self.port}" + (f"/{ACCOUNT}" if self.scheme == "az" else "")

    @property
    def variables(self) -> dict[str, str]:
        if self.scheme == "s3":
            return {
                "AWS_ENDPOINT_URL": self.endpoint,
                "AWS_ACCESS_KEY_ID": ACCOUNT,
                "AWS_SECRET_ACCESS_KEY": self.secret,
            }
        if self.scheme == "az":
            return {
                "AZURE_STORAGE_ENDPOINT": self.endpoint,
                "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
                "AZURE_STORAGE_ACCOUNT_KEY": self.secret,
            }
        key = {"private_key": self.secret, "private_key_id": "", "client_email": ""}
        return {
            "GOOGLE_BASE_URL": self.endpoint,
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps({**key, "disable_oauth": True}),
        }


def environment(*servers: Server) -> dict[str, str]:
    """This process's environment, with these servers in place of the user's own stores."""
    clouds = ("AWS_", "AZURE_", "GOOGLE_")
    variables = {key: value for key, value in os.environ.items() if not key.startswith(clouds)}
    for server in servers:
        variables |= server.variables
    return variables | {"NO_PROXY": HOST}


def new_secret() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


@contextmanager
def seaweedfs() -> Iterator[Server]:
    prefix = CACHE / f"seaweedfs-{SEAWEEDFS_VERSION}"
    program = prefix / "bin" / "weed"
    if not program.exists():
        channel = ["--override-channels", "--channel", "conda-forge"]
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix), *channel]
        subprocess.run([*create, f"seaweedfs={SEAWEEDFS_VERSION}"], check=True)
    parts = ["master", "volume", "filer", "s3"]
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    server = Server("s3", ports["s3.port"], new_secret())
    options = ["-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"]
    options += ["-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=100MiB"]
    options += ["-s3", "-s3.port.iceberg=0", "-s3.localSocket=s3", "-filer.localSocket=filer"]
    options += [f"-{name}={port}" for name, port in ports.items()]
    try:
        with running([str(program), "server", *options], environment(server), server, fill_bucket):
            yield server
    finally:
        # No option moves these, and only a stop that takes many seconds removes them.
        for part in parts:
            name = f"seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock"
            Path("/tmp", name).unlink(missing_ok=True)


@contextmanager
def azurite() -> Iterator[Server]:
    prefix = CACHE / f"azurite-{AZURITE_VERSION}"
    program = prefix / "node_modules" / ".bin" / "azurite-blob"
    if not program.exists():
        quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        install = ["npm", "install", "--prefix", str(prefix), *quiet]
        subprocess.run([*install, f"azurite@{AZURITE_VERSION}"], check=True)
    server = Server("az", free_ports(1)[0], new_secret())
    options = ["--blobHost", HOST, "--blobPort", str(server.port), "--disableTelemetry"]
    options += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    variables = environment() | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{server.secret}"}
    with running([str(program), *options], variables, server, create_container):
        yield server


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def running(
    command: list[str], variables: dict[str, str], server: Server, set_up: Callable[[Server], bool]
) -> Iterator[None]:
    """Runs a server in a folder of its own, and repeats `set_up` until it succeeds."""
    with TemporaryDirectory() as folder, (Path(folder) / "log").open("w+") as log:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not set_up(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.2)
            yield
        finally:
            process.kill()
            process.wait()


def put(server: Server, target: str, headers: dict[str, str], body: bytes = b"") -> bool:
    """Whether the thing is there now."""
    try:
        with closing(HTTPConnection(HOST, server.port, timeout=START_SECONDS)) as connection:
            connection.request("PUT", target, body, headers)
            return connection.getresponse().status in (200, 201, 409)
    except OSError:
        return False


def fill_bucket(server: Server) -> bool:
    """The gateway answers before it can store anything, so this also writes an object."""
    return put_s3(server, f"/{BUCKET}", b"") and put_s3(server, f"/{BUCKET}/ready", b"ready")


def put_s3(server: Server, path: str, body: bytes) -> bool:
    now, digest = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ"), sha256(body).hexdigest()
    headers = {"host": f"{HOST}:{server.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
    names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
    lines = [f"{name}:{value}" for name, value in headers.items()]
    request = sha256("\n".join(["PUT", path, "", *lines, "", names, digest]).encode()).hexdigest()
    signature = f"AWS4{server.secret}".encode()
    for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}"]:
        signature = hmac.digest(signature, text.encode(), "sha256")
    proof = f"Credential={ACCOUNT}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return put(server, path, headers | {"authorization": f"AWS4-HMAC-SHA256 {proof}"}, body)


def create_container(server: Server) -> bool:
    path = f"/{ACCOUNT}/{BUCKET}"
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = [f"{name}:{value}" for name, value in headers.items()]
    # The eleven empty lines stand for the standard headers that the request lacks.
    text = "\n".join(["PUT", *[""] * 11, *lines, f"/{ACCOUNT}{path}", "restype:container"])
    signature = hmac.digest(base64.b64decode(server.secret), text.encode(), "sha256")
    headers["authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(signature).decode()}"
    return put(server, f"{path}?restype=container", headers)


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with seaweedfs() as s3, azurite() as azure:
        urls = {"ALLUVIUM_TEST_S3": s3.url, "ALLUVIUM_TEST_AZURE": azure.url}
        return subprocess.run(command, env=environment(s3, azure) | urls).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
