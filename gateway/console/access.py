"""Who may use the console: one browser, on its own pages, having followed the link that was printed."""

import secrets
from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.console.problems import READ_ONLY, SIGNED_OUT, WRONG_HOST, WRONG_ORIGIN
from gateway.console.rendering import problem_page

ADDRESS = "127.0.0.1"
STATIC = "/static"

_COOKIE = "solar"
_READING = ("GET", "HEAD")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a browser would send its own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ConsoleAccess:
    """The secrets of one console. They live in memory, so stopping it signs its browser out."""

    def __init__(self, port: int, *, can_act: bool) -> None:
        self.can_act = can_act
        self.host = f"{ADDRESS}:{port}".removesuffix(":80")
        self.origin = f"http://{self.host}"
        # A browser sends a cookie to every port of its host, but only under the cookie's path. So the pages lie under
        # one that no other server on this machine can guess, and that is never told to a request without it.
        self.root = f"/{secrets.token_urlsafe(12)}"
        self._session = secrets.token_urlsafe(32)
        self._code: str | None = secrets.token_urlsafe(24)
        self.sign_in_url = f"{self.origin}{self.root}/?code={self._code}"

    def intercept(self, request: Request) -> Response | None:
        """The answer to a request that may not reach a page."""
        headers, is_reading = request.headers, request.method in _READING
        if headers.get("host") != self.host:
            return problem_page(WRONG_HOST)
        # Another port of this address is the same site, so SameSite alone would let its pages through.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign or headers.get("origin", self.origin if is_reading else None) != self.origin:
            return problem_page(WRONG_ORIGIN)
        if request.scope["path"].startswith(f"{STATIC}/"):
            return None
        if request.scope["path"] == self.root:  # The cookie's path ends in a slash.
            return RedirectResponse(f"{self.root}/")
        is_signed_in = _matches(request.cookies.get(_COOKIE), self._session)
        if request.method == "GET" and (code := request.query_params.get("code")):
            return self._sign_in() if is_signed_in or _matches(code, self._code) else problem_page(SIGNED_OUT)
        if not is_signed_in:
            return problem_page(SIGNED_OUT)
        return None if is_reading or self.can_act else problem_page(READ_ONLY)

    def _sign_in(self) -> Response:
        self._code = None
        response = RedirectResponse(f"{self.root}/", HTTPStatus.SEE_OTHER)
        response.set_cookie(_COOKIE, self._session, path=f"{self.root}/", httponly=True, samesite="strict")
        return response


def _matches(given: str | None, secret: str | None) -> bool:
    return given is not None and secret is not None and secrets.compare_digest(given.encode(), secret.encode())


def guard(app: ASGIApp, access: ConsoleAccess) -> ASGIApp:
    """Around the whole application, so that no route can forget it and every answer has the headers."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (access.intercept(Request(scope)) or app)(scope, receive, send_with_headers)

    return guarded
