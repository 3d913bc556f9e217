"""Serves a folder on loopback as an S3 bucket, and records the requests.

It lacks multipart uploads.
"""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape, unescape

BUCKET = "benches"
URL = f"s3://{BUCKET}"
KEYS_PER_PAGE = 1000


@dataclass(frozen=True)
class Request:
    kind: str
    key: str
    """For a listing, its prefix."""
    arrived: float
    answered: float


def round_trips(requests: list[Request]) -> int:
    """The length of the longest chain in which each request follows the answer to the last."""
    count, end = 0, float("-inf")
    for request in sorted(requests, key=lambda request: request.answered):
        if request.arrived >= end:
            count, end = count + 1, request.answered
    return count


class Store(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, root: Path, delay_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.delay_seconds = delay_seconds
        self.lock = threading.Lock()
        self.requests: list[Request] = []

    def environment(self) -> dict[str, str]:
        """A client's whole environment, so that it inherits no credentials, endpoint or proxy."""
        return {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "benches",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        }


@contextmanager
def serve(root: Path, delay_seconds: float = 0) -> Iterator[Store]:
    with Store(root, delay_seconds) as store:
        threading.Thread(target=store.serve_forever).start()
        try:
            yield store
        finally:
            store.shutdown()


@dataclass(frozen=True)
class _Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] | None = None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Store

    def handle(self) -> None:
        # A client hangs up on a request that it no longer needs.
        with suppress(ConnectionError):
            super().handle()

    def _handle(self) -> None:
        arrived, url = time.perf_counter(), urlsplit(self.path)
        kind, key = self.command, unquote(url.path).removeprefix(f"/{BUCKET}").lstrip("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            if "list-type" in query:
                kind, key, reply = "LIST", query.get("prefix", ""), self._list(query)
            elif "delete" in query:
                keys = [unescape(k) for k in re.findall("<Key>(.*?)</Key>", body.decode())]
                kind, key, reply = "DELETE", keys[0], self._delete(keys)
            elif query or "x-amz-copy-source" in self.headers:
                reply = _Reply(HTTPStatus.BAD_REQUEST, b"the benchmarks' store lacks this request")
            elif kind == "PUT":
                reply = self._put(key, body)
            else:
                reply = self._get(key)
            due = max(arrived + self.server.delay_seconds, time.perf_counter())
            self.server.requests.append(Request(kind, key, arrived, due))
        time.sleep(max(due - time.perf_counter(), 0))
        self._send(reply)

    do_GET = do_HEAD = do_PUT = do_POST = _handle

    def _get(self, key: str) -> _Reply:
        file = self.server.root / key
        if not file.is_file():
            return _Reply(HTTPStatus.NOT_FOUND)
        headers, size = _headers(file), file.stat().st_size
        if self.headers["If-None-Match"] == headers["ETag"]:
            return _Reply(HTTPStatus.NOT_MODIFIED)
        if "Range" not in self.headers:
            return _Reply(HTTPStatus.OK, file.read_bytes(), headers)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(size - int(last), 0)
        with file.open("rb") as content:
            content.seek(start)
            part = content.read(int(last) + 1 - start if first and last else -1)
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{size}"
        return _Reply(HTTPStatus.PARTIAL_CONTENT, part, headers)

    def _put(self, key: str, content: bytes) -> _Reply:
        file = self.server.root / key
        if self.headers["If-None-Match"] == "*" and file.exists():
            return _Reply(HTTPStatus.PRECONDITION_FAILED)
        file.parent.mkdir(parents=True, exist_ok=True)
        # The old file may be a link to a cached one.
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        return _Reply(HTTPStatus.OK, headers=_headers(file))

    def _delete(self, keys: list[str]) -> _Reply:
        for key in keys:
            (self.server.root / key).unlink(missing_ok=True)
        deleted = "".join(_element("Deleted", Key=key) for key in keys)
        return _Reply(HTTPStatus.OK, f"<DeleteResult>{deleted}</DeleteResult>".encode())

    def _list(self, query: dict[str, str]) -> _Reply:
        root, prefix = self.server.root, query.get("prefix", "")
        folders = os.walk(root / prefix.rpartition("/")[0])
        keys = (f"{folder}/{name}" for folder, _, names in folders for name in names)
        keys = (key.removeprefix(f"{root}/") for key in keys)
        names = {key for key in keys if key.startswith(prefix)}
        if "delimiter" in query:
            names = {prefix + "".join(n[len(prefix) :].partition("/")[:2]) for n in names}
        after = query.get("continuation-token") or query.get("start-after", "")
        page = sorted(name for name in names if name > after)[:KEYS_PER_PAGE]
        entries = [_entry(root, name) for name in page]
        if len(page) == KEYS_PER_PAGE:
            entries.append(f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>")
        result = f"<ListBucketResult>{''.join(entries)}</ListBucketResult>"
        return _Reply(HTTPStatus.OK, result.encode())

    def _send(self, reply: _Reply) -> None:
        self.send_response_only(reply.status)
        for name, value in (reply.headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)


def _headers(file: Path) -> dict[str, str]:
    status = file.stat()
    return {
        "ETag": f'"{status.st_mtime_ns}-{status.st_size}"',
        "Last-Modified": formatdate(int(status.st_mtime), usegmt=True),
    }


def _entry(root: Path, name: str) -> str:
    if name.endswith("/"):
        return _element("CommonPrefixes", Prefix=name)
    status, tag = (root / name).stat(), _headers(root / name)["ETag"]
    modified = datetime.fromtimestamp(int(status.st_mtime), UTC).isoformat()
    return _element("Contents", Key=name, Size=str(status.st_size), LastModified=modified, ETag=tag)


def _element(name: str, **children: str) -> str:
    inner = "".join(f"<{child}>{escape(text)}</{child}>" for child, text in children.items())
    return f"<{name}>{inner}</{name}>"
