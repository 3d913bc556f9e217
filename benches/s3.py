"""Serves a folder on loopback as an S3 bucket, and records the requests. No multipart uploads."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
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


class Store(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.lock = threading.Lock()
        self.requests: list[tuple[str, str]] = []
        """The kind of each, and its key or prefix."""

    def environment(self) -> dict[str, str]:
        """A client's whole environment, so that it inherits no credentials, endpoint or proxy."""
        return {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "benches",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        }


@contextmanager
def serve(root: Path) -> Iterator[Store]:
    with Store(root) as store:
        threading.Thread(target=store.serve_forever).start()
        try:
            yield store
        finally:
            store.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Store

    def _handle(self) -> None:
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix(f"/{BUCKET}").lstrip("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            if "list-type" in query:
                self._list(query)
            elif "delete" in query:
                self._delete([unescape(k) for k in re.findall("<Key>(.*?)</Key>", body.decode())])
            elif query or "x-amz-copy-source" in self.headers:
                self._reply(HTTPStatus.BAD_REQUEST, b"the benchmarks' store lacks this request")
            elif self.command == "PUT":
                self._put(key, body)
            else:
                self._get(key)

    do_GET = do_HEAD = do_PUT = do_POST = _handle

    def _get(self, key: str) -> None:
        self.server.requests.append((self.command, key))
        file = self.server.root / key
        if not file.is_file():
            return self._reply(HTTPStatus.NOT_FOUND)
        headers, content = _headers(file), file.read_bytes()
        if self.headers["If-None-Match"] == headers["ETag"]:
            return self._reply(HTTPStatus.NOT_MODIFIED)
        if "Range" not in self.headers:
            return self._reply(HTTPStatus.OK, content, headers)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(content) - int(last), 0)
        part = content[start : int(last) + 1 if first and last else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        self._reply(HTTPStatus.PARTIAL_CONTENT, part, headers)

    def _put(self, key: str, content: bytes) -> None:
        self.server.requests.append(("PUT", key))
        file = self.server.root / key
        if self.headers["If-None-Match"] == "*" and file.exists():
            return self._reply(HTTPStatus.PRECONDITION_FAILED)
        file.parent.mkdir(parents=True, exist_ok=True)
        # The old file may be a link to a cached one.
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        self._reply(HTTPStatus.OK, headers=_headers(file))

    def _delete(self, keys: list[str]) -> None:
        self.server.requests.append(("DELETE", keys[0]))
        for key in keys:
            (self.server.root / key).unlink(missing_ok=True)
        deleted = "".join(_element("Deleted", Key=key) for key in keys)
        self._reply(HTTPStatus.OK, f"<DeleteResult>{deleted}</DeleteResult>".encode())

    def _list(self, query: dict[str, str]) -> None:
        root, prefix = self.server.root, query.get("prefix", "")
        self.server.requests.append(("LIST", prefix))
        keys = (str(file.relative_to(root)) for file in root.rglob("*") if file.is_file())
        names = {key for key in keys if key.startswith(prefix)}
        if "delimiter" in query:
            names = {prefix + "".join(n[len(prefix) :].partition("/")[:2]) for n in names}
        after = query.get("continuation-token") or query.get("start-after", "")
        page = sorted(name for name in names if name > after)[:KEYS_PER_PAGE]
        entries = [_entry(root, name) for name in page]
        if len(page) == KEYS_PER_PAGE:
            entries.append(f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>")
        result = f"<ListBucketResult>{''.join(entries)}</ListBucketResult>"
        self._reply(HTTPStatus.OK, result.encode())

    def _reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response_only(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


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
