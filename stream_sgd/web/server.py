"""The HTTP server, on a thread of its own. Nothing is learnt through it."""

import asyncio
import json
import logging
import os
import resource
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from stream_sgd.errors import UsageError, quoted
from stream_sgd.web.access import TOKEN_VARIABLE, Gate, is_loopback
from stream_sgd.web.figures import figures
from stream_sgd.web.page import render
from stream_sgd.web.prometheus import RunCollector
from stream_sgd.web.scoring import BadRowError, score
from stream_sgd.web.subject import Subject

LARGEST_REQUEST = 8 << 20
MOST_CELLS = 5_000_000  # Rows times the model's columns and classes: `[{}, {}]` is short to send.
REQUEST_SECONDS = 10.0
MOST_CONNECTIONS = 512

log = logging.getLogger(__name__)


@contextmanager
def serving(subject: Subject, address: str) -> Iterator[None]:
    token = os.environ.get(TOKEN_VARIABLE) or None
    with _bind(address, has_token=bool(token)) as listener:
        host, port, *_ = listener.getsockname()
        config = uvicorn.Config(
            Gate(_application(subject), token, is_loopback(host)),
            http=_ImpatientProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,
            backlog=_most_connections() // 4,  # So many are accepted before any can be closed.
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="server", daemon=True)
        # A request passes between threads, and waits this long at each.
        sys.setswitchinterval(0.001)
        thread.start()
        log.warning(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}")
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


def _most_connections() -> int:
    """The run needs descriptors too, for its input and its checkpoints."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(limit // 4, MOST_CONNECTIONS) if limit > 0 else MOST_CONNECTIONS


def _bind(address: str, has_token: bool) -> socket.socket:
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise UsageError(f"{quoted(address)} is not [HOST:]PORT, as 8000 and 127.0.0.1:8000 are.")
    if not (is_loopback(host) or has_token):
        raise UsageError(
            f"Other machines could reach {host}. Set {TOKEN_VARIABLE} to a secret first."
        )
    try:
        listener = socket.create_server(
            (host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UsageError(f"Cannot serve on {address}: {error.strerror}. Choose another.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _ImpatientProtocol(H11Protocol):
    """uvicorn would wait for ever for the rest of a request's headers, on any number of sockets."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.opened_at = self.loop.time()
        others: list[Any] = [
            other for other in self.connections if not other.transport.is_closing()
        ]
        if len(others) > _most_connections():
            min(others, key=lambda other: (not other.is_idle, other.opened_at)).transport.abort()
        self._hang_up_if_stalled(None, first=True)

    @property
    def is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _hang_up_if_stalled(self, cycle: object, first: bool = False) -> None:
        if not first and self.is_idle and self.cycle is cycle:
            self.transport.close()
        elif not self.transport.is_closing():
            self.loop.call_later(
                REQUEST_SECONDS, self._hang_up_if_stalled, self.cycle if self.is_idle else None
            )


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value, default=str), status, media_type="application/json")


def _application(subject: Subject) -> Starlette:
    def answer(body: bytes) -> Response:
        try:
            asked = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"The body is not JSON: {error}.") from None
        objects, model = asked if isinstance(asked, list) else [asked], subject.state.model
        try:
            with subject.lock:
                most = MOST_CELLS // (len(model.columns) + len(model.labels) + 1)
                if len(objects) > most:
                    raise HTTPException(413, f"Send at most {most:,} rows at a time.")
                answers = score(model, objects)
        except BadRowError as error:
            return _json({"error": str(error), "row": error.row + 1}, 422)
        return _json(answers if asked is objects else answers[0])

    async def predict(request: Request) -> Response:
        return await run_in_threadpool(answer, await _body_of(request))

    async def health(_: Request) -> Response:
        return _json({"well": subject.is_well}, 200 if subject.is_well else 503)

    def refuse(_: Request, error: Any) -> Response:
        return _json({"error": error.detail}, error.status_code)

    def metrics(_: Request) -> Response:
        return Response(generate_latest(RunCollector(subject)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    routes = [
        Route("/", lambda _: HTMLResponse(render(figures(subject)))),
        Route("/figures", lambda _: _json(figures(subject))),
        Route("/summary", lambda _: _json(subject.summary())),
        Route("/metrics", metrics),
        Route("/health", health),
        Route("/predict", predict, methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


async def _body_of(request: Request) -> bytes:
    too_large = HTTPException(
        413, f"A request has at most {LARGEST_REQUEST >> 20} MB. Send fewer rows."
    )
    if int(request.headers.get("content-length", 0)) > LARGEST_REQUEST:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > LARGEST_REQUEST:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(
            408, f"The body did not come within {REQUEST_SECONDS:g} seconds."
        ) from None
    return bytes(body)
