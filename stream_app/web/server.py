"""The worker's HTTP server."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler
from aiokafka.errors import KafkaError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_app.errors import Halted
from stream_app.kafka.cluster import Cluster, ConnectionFailed
from stream_app.kafka.topics import Topics
from stream_app.messages import MAX_RECORD_BYTES
from stream_app.observe.observer import Observer
from stream_app.observe.watch import Watch
from stream_app.web.checkout import Checkout, Conflict
from stream_app.web.first_scores import Busy
from stream_app.web.listener import Listener, is_loopback
from stream_app.web.metrics import registry_of
from stream_app.web.snapshot import snapshot

log = logging.getLogger(__name__)

DEFAULT_DEADLINE_MS = 2000
MAX_DEADLINE_MS = 30_000
OPEN_PATHS = ("/health", "/ready")
TRACE = (b"traceparent", b"tracestate")  # W3C Trace Context, which a checkout passes on to its record
PAGES = {"/": "index.html", "/console.css": "console.css", "/console.js": "console.js"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serve(
    listener: Listener, observer: Observer, cluster: Cluster, topics: Topics
) -> AsyncIterator[int]:
    """Serve on the running event loop until the block ends. Yields the port."""
    with listener.bind() as socket:
        checkout, watch = Checkout(cluster, topics), Watch(observer, cluster, topics)
        views = Views(listener, observer, watch, checkout)
        runner = web.AppRunner(views.app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        try:
            await (site := web.SockSite(runner, socket, backlog=1024)).start()
            port = socket.getsockname()[1]
            log.info("serving the console", extra={"url": site.name, "port": port})
            async with watch.running():
                yield port
        finally:
            await runner.cleanup()
            await checkout.close()


class Views:
    def __init__(self, listener: Listener, observer: Observer, watch: Watch, checkout: Checkout) -> None:
        self._listener, self._observer, self._watch, self._checkout = listener, observer, watch, checkout
        self._registry = registry_of(observer, watch.health)
        self.app = web.Application(middlewares=[self.guard], client_max_size=MAX_RECORD_BYTES)
        self.app.add_routes(
            [
                web.post("/score", self.score),
                web.get("/health", self.health),
                web.get("/ready", self.ready),
                web.get("/metrics", self.metrics),
                web.get("/console.json", self.console),
                *(web.get(path, self.page) for path in PAGES),
            ]
        )

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        refusal = None if request.path in OPEN_PATHS else self._refusal(request)
        response = await handler(request) if refusal is None else refusal
        response.headers.update(HEADERS)
        return response

    async def health(self, _: web.Request) -> web.Response:
        return _json({"status": "alive"})

    async def ready(self, request: web.Request) -> web.Response:
        """Anyone may have the codes. The words name topics and brokers, so they need the token."""
        health = self._watch.health()
        problems = (
            health.problems if self._refusal(request) is None else [{"code": p.code} for p in health.problems]
        )
        body = {"status": health.status} | ({"problems": problems} if problems else {})
        return _json(body, 200 if health.ready else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def console(self, _: web.Request) -> web.Response:
        return _json(snapshot(self._observer, self._watch.health()))

    async def page(self, request: web.Request) -> web.FileResponse:
        return web.FileResponse(Path(__file__).with_name("console") / PAGES[request.path])

    async def score(self, request: web.Request) -> web.Response:
        started = time.monotonic()
        response = await self._score(request)
        self._observer.checkouts[response.status] += 1
        self._observer.checkout_latencies.add(np.array([time.monotonic() - started]))
        return response

    async def _score(self, request: web.Request) -> web.Response:
        if unknown := request.query.keys() - {"deadline_ms"}:
            return _error(
                400, "unknown_parameter", f"{min(unknown)[:60]!r} is not a parameter; deadline_ms is"
            )
        try:
            deadline_ms = int(request.query.get("deadline_ms", DEFAULT_DEADLINE_MS))
        except ValueError:
            deadline_ms = 0
        if not 0 < deadline_ms <= MAX_DEADLINE_MS:
            return _error(
                400, "bad_deadline", f"deadline_ms must be a whole number from 1 to {MAX_DEADLINE_MS}"
            )
        spec = self._observer.scorer.model.spec
        trace = [
            (name.decode().lower(), value) for name, value in request.raw_headers if name.lower() in TRACE
        ]
        try:
            async with asyncio.timeout(deadline_ms / 1000):
                outcome = await self._checkout.score(await request.read(), spec, [*trace])
        except web.HTTPRequestEntityTooLarge:
            return _error(413, "too_large", f"a transaction may have at most {MAX_RECORD_BYTES} bytes")
        except TimeoutError:
            return _error(504, "deadline", f"no outcome within {deadline_ms} ms; it may still be scored")
        except Busy:
            return _error(429, "overloaded", "too many requests are waiting", {"Retry-After": "1"})
        except ConnectionError, ConnectionFailed, Halted, KafkaError:
            return _error(503, "unavailable", "Kafka cannot be reached", {"Retry-After": "1"})
        except Conflict as conflict:
            return _error(409, "conflict", f"this id was scored before, with another value of: {conflict}")
        if outcome.kind == "forgotten":
            return _error(
                409, "duplicate", "this id was counted before, but its record or score cannot be found"
            )
        return web.Response(
            body=outcome.message,
            status=422 if outcome.kind == "rejected" else 200,
            content_type="application/json",
            headers={"Hitherto-Outcome": outcome.kind},
        )

    def _refusal(self, request: web.Request) -> web.Response | None:
        """Besides the token, keep other sites' pages from using a browser that can reach us."""
        if not self._listener.admits(request.headers.get("Authorization", "")):
            challenge = {"WWW-Authenticate": 'Basic realm="hitherto", charset="UTF-8"'}
            return _error(401, "unauthorized", "send the token as a bearer token or a password", challenge)
        if self._listener.token is None and not is_loopback(re.sub(r"^\[|\]?(:\d+)?$", "", request.host)):
            return _error(403, "forbidden", "without a token, only localhost is served")
        if (origin := request.headers.get("Origin")) and origin.partition("://")[2] != request.host:
            return _error(403, "forbidden", "requests from other sites are not served")
        return None


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json", headers=headers)


def _error(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _json({"error": code, "message": message}, status, headers)
