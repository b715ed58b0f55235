"""Who may use the server: only this machine, or else whoever has the access token."""

import base64
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "STREAM_SGD_TOKEN"


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


class Gate:
    def __init__(self, app: ASGIApp, token: str | None, on_loopback: bool) -> None:
        self._app, self._token, self._on_loopback = app, token, on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._refusal(scope["path"], Headers(scope=scope)) or self._app
        await respond(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        # Against DNS rebinding: a page can point its name at 127.0.0.1, but cannot forge Host.
        if self._on_loopback and not is_loopback(_host_of(headers)):
            return JSONResponse({"error": "Ask for this server as localhost or 127.0.0.1."}, 403)
        token = self._token if path != "/health" else None
        if token and not hmac.compare_digest(_secret_of(headers), token.encode()):
            advice = "Send the token as `Authorization: Bearer TOKEN`, or as a browser's password."
            challenge = {"WWW-Authenticate": 'Basic realm="stream-sgd"'}
            return JSONResponse({"error": advice}, 401, challenge)
        return None


def _host_of(headers: Headers) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{headers.get('host', '')}").hostname
    return None


def _secret_of(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
