"""An S3 server in memory, for benchmarks and the chaos script. It serves only what pyarrow asks.

Unlike moto, it costs so little that it can share two cores with the workers. It can delay each
request, counts them, and can stop answering.
"""

import asyncio
import bisect
import io
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from xml.sax.saxutils import escape

from aiohttp import web

_PAGE = 1000


class SlowS3:
    def __init__(self, delay: float) -> None:
        self.delay, self.is_down, self.port = delay, False, 0
        self.requests: Counter[str] = Counter()
        self.uploads: list[tuple[float, int]] = []  # the time and size of each
        self._objects: dict[str, bytes] = {}
        self._keys: list[str] = []  # in order
        self._parts: dict[str, dict[int, bytes]] = defaultdict(dict)

    def uri(self, path: str) -> str:
        options = f"scheme=http&endpoint_override=127.0.0.1:{self.port}&region=us-east-1"
        return f"s3://key:secret@bucket/{path}?{options}"

    def put(self, key: str, content: bytes) -> None:
        if key not in self._objects:
            bisect.insort(self._keys, key)
        self._objects[key] = content
        self.uploads.append((time.time(), len(content)))

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            if "Expect" in request.headers:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = await request.content.read()
        except OSError:  # the client was killed
            return web.Response(status=400)
        if "aws-chunked" in request.headers.get("Content-Encoding", ""):
            body = _unchunked(body)
        if self.is_down:
            return web.Response(status=503)
        self.requests["LIST" if "list-type" in request.query else request.method] += 1
        await asyncio.sleep(self.delay)
        return self._answer(request, request.path.removeprefix("/bucket").removeprefix("/"), body)

    def _answer(self, request: web.BaseRequest, key: str, body: bytes) -> web.Response:
        query, tag = request.query, {"ETag": '"0"'}
        match request.method:
            case "GET" if "list-type" in query:
                return web.Response(text=self._listing(query))
            case "POST" if "uploads" in query:
                self._parts.pop(key, None)
                return web.Response(text="<Result><UploadId>0</UploadId></Result>")
            case "PUT" if "partNumber" in query:
                self._parts[key][int(query["partNumber"])] = body
            case "POST":
                self.put(key, b"".join(part for _, part in sorted(self._parts.pop(key).items())))
                return web.Response(text="<CompleteMultipartUploadResult/>")
            case "PUT":
                self.put(key, body)
            case "DELETE" if key in self._objects:
                del self._objects[key], self._keys[bisect.bisect_left(self._keys, key)]
            case "GET" | "HEAD" if key:
                if key not in self._objects:
                    return web.Response(status=404)
                return web.Response(body=self._objects[key][request.http_range], headers=tag)
        return web.Response(headers=tag)

    def _listing(self, query: Mapping[str, str]) -> str:
        prefix, rows = query.get("prefix", ""), list[str]()
        at = bisect.bisect_left(self._keys, query.get("continuation-token", prefix))
        while at < len(self._keys) and (key := self._keys[at]).startswith(prefix):
            if len(rows) == int(query.get("max-keys", _PAGE)):
                token = f"<NextContinuationToken>{escape(key)}</NextContinuationToken>"
                return f"<Result><IsTruncated>true</IsTruncated>{token}{''.join(rows)}</Result>"
            name, slash, _ = key[len(prefix) :].partition("/")
            if slash and "delimiter" in query:
                folder = f"{prefix}{name}/"
                rows.append(f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>")
                at = bisect.bisect_left(self._keys, f"{prefix}{name}0")  # "0" follows "/"
            else:
                size = len(self._objects[key])
                rows.append(f"<Contents><Key>{escape(key)}</Key><Size>{size}</Size></Contents>")
                at += 1
        return f"<Result><IsTruncated>false</IsTruncated>{''.join(rows)}</Result>"


def _unchunked(body: bytes) -> bytes:
    """Each chunk follows a line with its size, in hexadecimal."""
    stream, chunks = io.BytesIO(body), []
    while size := int(stream.readline().partition(b";")[0], 16):
        chunks.append(stream.read(size))
        stream.readline()
    return b"".join(chunks)


@contextmanager
def serving(delay: float = 0) -> Iterator[SlowS3]:
    """On loopback, in a thread of this process."""
    s3, loop = SlowS3(delay), asyncio.new_event_loop()

    async def start() -> asyncio.Server:
        server = web.Server(s3.handle, access_log=None)
        return await loop.create_server(server, "127.0.0.1", 0, backlog=1024)

    listener = loop.run_until_complete(start())
    s3.port = listener.sockets[0].getsockname()[1]
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield s3
    finally:
        loop.call_soon_threadsafe(listener.close)
