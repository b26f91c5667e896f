"""Keeping the machine's other users out of a server that holds files from its disk."""

import secrets
from urllib.parse import urlencode

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

TOKEN_PARAMETER = "token"
# Streamlit answers this with "ok" and nothing else. Scripts ask it to learn that the server is up.
_HEALTH_CHECK = "/_stcore/health"
_REFUSAL = """<!doctype html>
<html lang="en">
<meta name="color-scheme" content="light dark">
<title>Token needed · seqviz</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 38rem; margin: 15vh auto; padding: 0 1rem">
<h1>This seqviz needs its token</h1>
<p>It holds files of the user who started it. Open the whole address that <code>seqviz app</code> or
<code>seqviz.show</code> printed, which ends in <code>?token=…</code>. Each start makes a new token.</p>
<p>If someone sent you this link, start a <code>seqviz app</code> of your own, and put its host and port
in the link.</p>
</body>
</html>
"""


def new_token() -> str:
    """144 random bits, in characters that an address and a cookie can hold."""
    return secrets.token_urlsafe(18)


class RequireToken:
    """ASGI middleware that refuses pages, the WebSocket, uploads and downloads to a browser without the token.

    A browser shows the token once, as `?token=…`. It gets a cookie, and is sent on to the same address without the
    token. So the app never sees the token, and neither the address bar nor a link can carry it.

    Args:
        app: The application to protect.
        token: The secret that a browser must show.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app if scope["type"] == "lifespan" else self._handler_for(HTTPConnection(scope))
        await handler(scope, receive, send)

    def _handler_for(self, request: HTTPConnection) -> ASGIApp:
        has_cookie = self._is_token(request.cookies.get(_cookie_name(request), "")) and _is_same_origin(request)
        if request.scope["type"] == "websocket":
            return self._app if has_cookie else WebSocketClose()
        if TOKEN_PARAMETER in request.query_params:
            if has_cookie or self._is_token(request.query_params[TOKEN_PARAMETER]):
                return self._admit(request)
        elif has_cookie or request.scope["path"] == _HEALTH_CHECK:
            return self._app
        return HTMLResponse(_REFUSAL, status_code=403)

    def _is_token(self, given: str) -> bool:
        # As bytes, because compare_digest raises on text that is not ASCII.
        return secrets.compare_digest(given.encode(), self._token.encode())

    def _admit(self, request: HTTPConnection) -> Response:
        others = [(name, value) for name, value in request.query_params.multi_items() if name != TOKEN_PARAMETER]
        # A relative address keeps the host and port that the browser used, which a tunnel may have changed.
        response = RedirectResponse(f"?{urlencode(others)}", status_code=303)
        response.set_cookie(_cookie_name(request), self._token, httponly=True, samesite="lax")
        return response


def _cookie_name(request: HTTPConnection) -> str:
    """All the ports of a host share its cookies, so each server's is named after the port that the browser sees."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"seqviz-{port}" if port.isascii() and port.isdecimal() else "seqviz"


def _is_same_origin(request: HTTPConnection) -> bool:
    """False for a request made by a page from another port, to which the browser adds our cookie too."""
    origin = request.headers.get("origin")
    return origin is None or origin.partition("://")[2] == request.headers.get("host")
