"""As much of S3 as the benchmarks need, in memory and on loopback. It delays and counts each request."""

import bisect
import math
import re
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

PAGE_KEYS = 1000
Reply = tuple[int, bytes, dict[str, str]]


@dataclass(frozen=True)
class Object:
    data: bytes
    modified: datetime = field(default_factory=lambda: datetime.now(UTC))
    tag: str = field(default_factory=lambda: f'"{uuid.uuid4().hex}"')


def xml(root: str, body: str) -> Reply:
    return 200, f"<{root}>{body}</{root}>".encode(), {}


class SlowStore(ThreadingHTTPServer):
    """One bucket. It drops the bytes of an upload in parts, which no benchmark reads back."""

    daemon_threads, request_queue_size = True, 256

    def __init__(
        self, delay: float, upload_bytes_a_second: float = math.inf, client_bytes_a_second: float = math.inf
    ) -> None:
        """The first speed is that of each upload. The second is that of all requests with one access key."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.delay, self.upload_bytes_a_second = delay, upload_bytes_a_second
        self.client_bytes_a_second, self.busy_until = client_bytes_a_second, dict[str, float]()
        self.lock, self.objects, self.keys = threading.Lock(), dict[str, Object](), list[str]()
        self.requests, self.uploads, self.peak_uploads = Counter[str](), 0, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def options(self, access_key: str = "benchmark") -> dict[str, str]:
        return {
            "aws_endpoint": f"http://127.0.0.1:{self.server_port}",
            "aws_allow_http": "true",
            "aws_region": "us-east-1",
            "aws_access_key_id": access_key,
            "aws_secret_access_key": "benchmark",
        }

    def load(self, folder: Path) -> str:
        """Replaces all objects with a folder's files, and returns their URL."""
        files = (path for path in folder.rglob("*") if path.is_file())
        self.objects = {f"t/{path.relative_to(folder)}": Object(path.read_bytes()) for path in files}
        self.keys = sorted(self.objects)
        return "s3://bucket/t"

    def transfer(self, access_key: str, size: int) -> None:
        """Waits until a client's link would have carried so many more bytes."""
        with self.lock:
            start = max(time.monotonic(), self.busy_until.get(access_key, 0))
            end = self.busy_until[access_key] = start + size / self.client_bytes_a_second
        time.sleep(max(0, end - time.monotonic()))

    def answer(self, method: str, key: str, query: dict[str, str], headers: dict[str, str], body: bytes) -> Reply:
        if "list-type" in query:
            return self.listing(query)
        if "uploads" in query:
            return xml("InitiateMultipartUploadResult", f"<UploadId>{uuid.uuid4()}</UploadId>")
        if "partNumber" in query:
            return 200, b"", {"ETag": Object(b"").tag}
        if "uploadId" in query:
            self.objects[key] = Object(b"")
            return xml("CompleteMultipartUploadResult", f"<ETag>{Object(b'').tag}</ETag>")
        if method in ("POST", "DELETE"):
            keys = re.findall("<Key>(.*?)</Key>", body.decode()) or [key]
            self.keys = [kept for kept in self.keys if kept not in keys]
            for gone in keys:
                self.objects.pop(gone, None)
            return xml("DeleteResult", "".join(f"<Deleted><Key>{gone}</Key></Deleted>" for gone in keys))
        if method == "PUT":
            if key not in self.objects:
                bisect.insort(self.keys, key)
            elif "if-none-match" in headers:
                return 412, b"", {}
            self.objects[key] = Object(body)
            return 200, b"", {"ETag": self.objects[key].tag}
        return self.read(self.objects[key], headers.get("range")) if key in self.objects else (404, b"", {})

    def read(self, found: Object, wanted: str | None) -> Reply:
        headers, size = {"ETag": found.tag, "Last-Modified": format_datetime(found.modified, True)}, len(found.data)
        if not wanted:
            return 200, found.data, headers
        first, last = wanted.removeprefix("bytes=").split("-")
        start, end = (int(first), min(size, int(last or size) + 1)) if first else (max(0, size - int(last)), size)
        return 206, found.data[start:end], headers | {"Content-Range": f"bytes {start}-{end - 1}/{size}"}

    def listing(self, query: dict[str, str]) -> Reply:
        prefix, after = query.get("prefix", ""), query.get("continuation-token") or query.get("start-after", "")
        start = max(bisect.bisect_left(self.keys, prefix), bisect.bisect_right(self.keys, after))
        keys = [key for key in self.keys[start : start + PAGE_KEYS + 1] if key.startswith(prefix)]
        entry = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>{}</LastModified><ETag>{}</ETag></Contents>"
        page = ((key, self.objects[key]) for key in keys[:PAGE_KEYS])
        entries = "".join(entry.format(key, len(o.data), o.modified.isoformat(), o.tag) for key, o in page)
        token = f"<NextContinuationToken>{keys[-2]}</NextContinuationToken>" if len(keys) > PAGE_KEYS else ""
        return xml("ListBucketResult", entries + token)


class Handler(BaseHTTPRequestHandler):
    server: SlowStore
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self) -> None:
        store, url = self.server, urlsplit(self.path)
        key, query = unquote(url.path).removeprefix("/bucket").lstrip("/"), dict(parse_qsl(url.query, True))
        is_log, is_upload = "_delta_log" in unquote(self.path), self.command == "PUT"
        with store.lock:
            store.requests["data" if key and not is_log else "log"] += 1
            store.uploads += is_upload
            store.peak_uploads = max(store.peak_uploads, store.uploads)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(store.delay + len(body) / store.upload_bytes_a_second)
        headers = {name.lower(): value for name, value in self.headers.items()}
        with store.lock:
            store.uploads -= is_upload
            status, data, more = store.answer(self.command, key, query, headers, body)
        size = len(body) + (len(data) if self.command == "GET" else 0)
        store.transfer(headers.get("authorization", "").partition("/")[0], size)
        self.send_response(status)
        for name, value in (more | {"Content-Length": str(len(data))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, format: str, *args: object) -> None:
        pass
