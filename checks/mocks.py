"""Stores on loopback that misbehave to order."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from engines import TIMEOUT_SECONDS
from servers import BUCKET, HOST, Server


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes

    @property
    def is_commit(self) -> bool:
        return self.method == "PUT" and "_delta_log" in self.target and self.target[-5:] == ".json"


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Reply]


@contextmanager
def mock(like: Server, handler: Handler) -> Iterator[Server]:
    """A server with the scheme and the secret of `like`, whose replies are the handler's."""

    class Connection(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            reply = handler(Request(self.command, self.path, headers, body))
            self.send_response_only(reply.status)
            for name, value in ({"content-length": str(len(reply.body))} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body)

        do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = answer

    with ThreadingHTTPServer((HOST, 0), Connection) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield replace(like, port=server.server_port)
        finally:
            server.shutdown()


def relay(server: Server, request: Request) -> Reply:
    """What a real server replies."""
    with closing(HTTPConnection(HOST, server.port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request(request.method, request.target, request.body, request.headers)
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        for name in ("connection", "transfer-encoding"):
            headers.pop(name, None)
        return Reply(response.status, response.read(), headers)


@dataclass
class Memory:
    """As much of the protocol that S3 and Google Cloud Storage share as small tables need."""

    honours_conditions: bool = True
    objects: dict[str, bytes] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)

    def __call__(self, request: Request) -> Reply:
        url = urlsplit(request.target)
        key = unquote(url.path).removeprefix(f"/{BUCKET}").removeprefix("/")
        with self.lock:
            if request.method == "GET" and not key:
                return self._list(dict(parse_qsl(url.query)))
            if request.method == "PUT":
                return self._put(key, request)
            if request.method in ("GET", "HEAD") and key in self.objects:
                return self._get(key, request.headers.get("range"))
            if request.method == "DELETE" and self.objects.pop(key, None) is not None:
                return Reply(204)
            return Reply(404)

    def _put(self, key: str, request: Request) -> Reply:
        is_conditional = request.headers.keys() & {"if-none-match", "x-goog-if-generation-match"}
        if is_conditional and self.honours_conditions and key in self.objects:
            return Reply(412)
        self.objects[key] = request.body
        return Reply(200, headers={"etag": self._tag(key)})

    def _get(self, key: str, wanted: str | None) -> Reply:
        content = self.objects[key]
        headers = {"etag": self._tag(key), "last-modified": "Fri, 01 Jan 2100 00:00:00 GMT"}
        if wanted is None:
            return Reply(200, content, headers)
        first, last = wanted.removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(content) - int(last))
        part = content[start : int(last) + 1 if first and last else None]
        headers["content-range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return Reply(206, part, headers)

    def _list(self, query: dict[str, str]) -> Reply:
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size>"
            f"<ETag>{self._tag(key)}</ETag>"
            "<LastModified>2100-01-01T00:00:00Z</LastModified></Contents>"
            for key, content in sorted(self.objects.items())
            if key.startswith(query.get("prefix", "")) and key > query.get("start-after", "")
        )
        return Reply(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())

    def _tag(self, key: str) -> str:
        return f'"{sha256(self.objects[key]).hexdigest()}"'
